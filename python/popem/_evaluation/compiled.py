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
#: The ctypes objects that hold an address. Any other is passed by reference.
_POINTERS = (
    ctypes.c_void_p,
    ctypes.c_char_p,
    ctypes.c_wchar_p,
    ctypes.py_object,
    ctypes._Pointer,
    ctypes._CFuncPtr,  # type: ignore[attr-defined]
)
_BYREF = type(ctypes.byref(ctypes.c_int()))
_CFFI_NAMES = {
    **dict.fromkeys(("uint8_t", "unsigned char", "_Bool"), "uint8"),
    **dict.fromkeys(("int64_t", "long long"), "int64"),
    "long": f"int{8 * ctypes.sizeof(ctypes.c_long)}",
    "double": "float64",
}


class Compiled:
    """A C function `double f(const T *x, size_t n, void *data)` as an objective.

    T is uint8 for bits, int64 for other whole numbers, and double for reals. It runs without the
    GIL, and on one thread unless the run is given `threads`. An exception in a numba, ctypes or
    cffi function is treated like that of a Python objective.

    Args:
        pointer: A numba `cfunc`, a ctypes or cffi function, or an address.
        data: What the function gets as `data`: a contiguous NumPy array, bytes, a ctypes or cffi
            object, or an address. A pointer is passed as it is, and anything else by reference.
    """

    def __init__(self, pointer: Any, data: Any = None) -> None:
        self.pointer, self.data = pointer, data
        # `_as_parameter_` may make a new object, which has to live as long as its address is used.
        self._function, self._data = _as_parameter(pointer), _as_parameter(data)
        self._address, self._element = _inspect_function(self._function, self._data)
        self._data_address = _address_of(self._data)
        if not self._address:
            raise ValueError("the function pointer is null")


def _as_parameter(value: Any) -> Any:
    """What ctypes would pass in place of the value."""
    inner = getattr(value, "_as_parameter_", value)
    return value if inner is value else _as_parameter(inner)


def _is_cffi(value: Any) -> bool:
    return type(value).__module__ == "_cffi_backend"


def _inspect_function(pointer: Any, data: Any) -> tuple[int, str | None]:
    """The address, and the dtype that `x` points to where that can be seen."""
    if type(pointer) is int:
        return pointer, None
    if _is_cffi(pointer):
        return _inspect_cffi(pointer)
    function = getattr(pointer, "ctypes", pointer)
    if not isinstance(function, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        raise TypeError(f"Compiled needs a numba cfunc, ctypes or cffi function, not {pointer!r}")
    if function._flags_ & ctypes._FUNCFLAG_PYTHONAPI:  # type: ignore[attr-defined]
        raise TypeError(
            "a PyDLL or PYFUNCTYPE function needs the GIL, and Compiled runs without it; "
            "use CDLL or CFUNCTYPE, or call it from a Python objective"
        )
    arguments: Any = function.argtypes
    address = ctypes.cast(function, ctypes.c_void_p).value or 0
    is_pointer = [
        isinstance(kind, type) and issubclass(kind, _POINTERS) for kind in arguments or ()
    ]
    fits = arguments is None or (
        is_pointer == [True, False, True] and arguments[1] in (ctypes.c_size_t, ctypes.c_ssize_t)
    )
    if function.restype is not ctypes.c_double or not fits:
        raise TypeError(f"expected {_SIGNATURE}, but got {function.restype} f{arguments}")
    if arguments is None:
        return address, None
    if hasattr(arguments[2], "_dtype_") and isinstance(data, np.ndarray):
        # An `ndpointer` refuses an array of another dtype or shape.
        arguments[2].from_param(data)
    return address, _element_of(arguments[0])


def _element_of(kind: Any) -> str | None:
    """The dtype that a ctypes pointer type or an `ndpointer` points to, if it says."""
    if issubclass(kind, ctypes.c_void_p):
        dtype = getattr(kind, "_dtype_", None)
        return None if dtype is None else "uint8" if dtype.kind == "b" else str(dtype)
    if issubclass(kind, ctypes.c_char_p):
        return "uint8"
    element = kind._type_ if issubclass(kind, ctypes._Pointer) else kind
    return _CTYPES_NAMES.get(element, element.__name__)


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

        ffi = cffi.FFI()
        kind = ffi.typeof(data)
        if kind.kind == "primitive" and "intptr_t" not in kind.cname:
            raise TypeError(f"data must be a pointer, not {data!r}; see ffi.new")
        is_record = kind.kind in ("struct", "union")
        return int(ffi.cast("uintptr_t", ffi.addressof(data) if is_record else data))
    if isinstance(data, _POINTERS):
        return ctypes.c_void_p.from_buffer(data).value or 0
    if isinstance(data, bytes):
        return _address_of(ctypes.c_char_p(data))
    if isinstance(data, _BYREF):
        return ctypes.cast(data, ctypes.c_void_p).value or 0
    try:
        return ctypes.addressof(data)
    except TypeError:
        raise TypeError(
            f"data must be an array, bytes, or a ctypes or cffi object, not {data!r:.80}"
        ) from None
