"""A C function as an objective, with what can be seen of its signature checked."""

import ctypes
from typing import Any

import numpy as np

_SIGNATURE = "double f(const T *x, size_t n, void *data)"
_CTYPES_NAMES = {
    ctypes.c_uint8: "uint8",
    ctypes.c_bool: "uint8",
    ctypes.c_int64: "int64",
    ctypes.c_double: "float64",
}
_CFFI_NAMES = {
    **dict.fromkeys(("uint8_t", "unsigned char", "_Bool"), "uint8"),
    **dict.fromkeys(("int64_t", "long long"), "int64"),
    "long": f"int{8 * ctypes.sizeof(ctypes.c_long)}",
    "double": "float64",
}


class Compiled:
    """A C function `double f(const T *x, size_t n, void *data)` as an objective.

    T is uint8 for bits, int64 for other whole numbers, and double for reals. It runs without the
    GIL, and on one thread unless the run is given `threads`.

    Args:
        pointer: A numba `cfunc`, a ctypes or cffi function, or an address.
        data: What the function gets as `data`: a contiguous NumPy array, a ctypes or cffi
            object, or an address.
    """

    def __init__(self, pointer: Any, data: Any = None) -> None:
        self.pointer, self.data = pointer, data
        self._address, self._element = _inspect_function(pointer)
        self._data_address = _address_of(data)
        if not self._address:
            raise ValueError("the function pointer is null")


def _is_cffi(value: Any) -> bool:
    return type(value).__module__ == "_cffi_backend"


def _inspect_function(pointer: Any) -> tuple[int, str | None]:
    """The address, and the dtype that `x` points to where that can be seen."""
    if type(pointer) is int:
        return pointer, None
    if _is_cffi(pointer):
        return _inspect_cffi(pointer)
    function = getattr(pointer, "ctypes", pointer)
    if not isinstance(function, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        raise TypeError(f"Compiled needs a numba cfunc, ctypes or cffi function, not {pointer!r}")
    arguments: Any = function.argtypes
    address = ctypes.cast(function, ctypes.c_void_p).value or 0
    is_pointer = [hasattr(kind, "contents") or kind is ctypes.c_void_p for kind in arguments or ()]
    fits = arguments is None or (
        is_pointer == [True, False, True] and arguments[1] in (ctypes.c_size_t, ctypes.c_ssize_t)
    )
    if function.restype is not ctypes.c_double or not fits:
        raise TypeError(f"expected {_SIGNATURE}, but got {function.restype} f{arguments}")
    if arguments is None or arguments[0] is ctypes.c_void_p:
        return address, None
    return address, _CTYPES_NAMES.get(arguments[0]._type_, arguments[0]._type_.__name__)


def _inspect_cffi(pointer: Any) -> tuple[int, str | None]:
    import cffi

    ffi = cffi.FFI()
    kind = ffi.typeof(pointer)
    if not (
        kind.kind == "function"
        and kind.result.cname == "double"
        and [argument.kind for argument in kind.args] == ["pointer", "primitive", "pointer"]
        and kind.args[1].cname != "double"
        and ffi.sizeof(kind.args[1]) == ffi.sizeof("size_t")
    ):
        raise TypeError(f"expected {_SIGNATURE}, but got {kind.cname}")
    element = kind.args[0].item.cname
    return _address_of(pointer), None if element == "void" else _CFFI_NAMES.get(element, element)


def _address_of(data: Any) -> int:
    if data is None or type(data) is int:
        return data or 0
    if isinstance(data, np.ndarray):
        if not data.flags.c_contiguous:
            raise ValueError("data must be a C-contiguous array; see np.ascontiguousarray")
        return data.ctypes.data
    if _is_cffi(data):
        import cffi

        return int(cffi.FFI().cast("uintptr_t", data))
    if isinstance(data, ctypes.c_void_p | ctypes._Pointer):
        return ctypes.cast(data, ctypes.c_void_p).value or 0
    try:
        return ctypes.addressof(data)
    except TypeError:
        raise TypeError(
            f"data must be an array, a ctypes or cffi object, not {data!r:.80}"
        ) from None
