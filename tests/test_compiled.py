"""C functions as objectives: their signatures, their data and their exceptions."""

import ctypes
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_char_p, c_double, c_size_t, c_void_p
from types import SimpleNamespace

import cffi
import numba
import numpy as np
import popem
import pytest
from numba import types
from numpy.ctypeslib import ndpointer
from popem import methods, problems

FFI = cffi.FFI()
ARGUMENTS = ctypes.POINTER(c_double), c_size_t, c_void_p
PROTOTYPE = ctypes.CFUNCTYPE(c_double, *ARGUMENTS)
CALLBACKS = {"ctypes": PROTOTYPE, "cffi": FFI.callback("double(double *, size_t, void *)")}
SPACE = popem.Reals(2, lower=-1, upper=1)
RUN = {"method": methods.CMAES(200), "max_evals": 600, "seed": 0}


@pytest.fixture(autouse=True)
def unraisable(monkeypatch, capfd):
    """What reaches the program's own hook, which every run must restore. Nothing is printed."""
    reports = []
    monkeypatch.setattr(sys, "unraisablehook", hook := reports.append)
    yield reports
    assert sys.unraisablehook is hook
    assert not reports
    assert capfd.readouterr() == ("", "")


def cfunc(element):
    return numba.cfunc(types.float64(types.CPointer(element), types.uintp, types.voidptr))


@cfunc(types.uint8)
def weighted_ones(x, n, data):
    weights, total = numba.carray(data, n, np.float64), 0.0
    for i in range(n):
        total += x[i] * weights[i]
    return total


def test_all_four_kinds_give_one_run():
    keywords = {"method": "umda", "max_generations": 5, "seed": 1}
    space, compiled = popem.Bits(130), popem.Compiled(weighted_ones, np.ones(130))
    runs = [
        popem.maximize(np.sum, space, **keywords),
        popem.maximize(lambda x: x.sum(axis=1), space, vectorized=True, **keywords),
        popem.maximize(compiled, space, **keywords),
        popem.maximize(compiled, space, threads=2, **keywords),
        popem.maximize(problems.OneMax(130), **keywords),
    ]
    assert len({(run.x.tobytes(), run.history["mean"].tobytes()) for run in runs}) == 1


def test_ctypes_and_cffi_functions_work_on_reals():
    def loss(x, n, data):
        return sum((x[i] - 1) ** 2 for i in range(n))

    double = ctypes.c_double
    prototype = ctypes.CFUNCTYPE(double, ctypes.POINTER(double), ctypes.c_size_t, ctypes.c_void_p)
    for pointer in prototype(loss), cffi.FFI().callback("double(double *, size_t, void *)", loss):
        result = popem.minimize(
            popem.Compiled(pointer), popem.Reals(2), method="hill-climbing", seed=0
        )
        assert result.x == pytest.approx([1, 1], abs=1e-6)


def test_a_visible_mismatch_of_signature_is_refused():
    with pytest.raises(TypeError, match="are float64, but x points to uint8"):
        popem.maximize(popem.Compiled(weighted_ones), popem.Reals(3))
    with pytest.raises(TypeError, match="expected double f"):
        popem.Compiled(ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(abs))
    with pytest.raises(TypeError, match="expected double f"):
        popem.Compiled(cffi.FFI().callback("float(double *, size_t, void *)", abs))
    with pytest.raises(TypeError, match="needs a numba cfunc"):
        popem.Compiled(abs)


def partly_defined(x, n=None, data=None):
    return 5.5 + x[1] ** 2 / (x[0] < 0.8 and 1.0)


def in_python(x):
    return partly_defined(x.tolist())


@pytest.fixture(scope="module", params=["numba", *CALLBACKS])
def raising(request):
    if request.param != "numba":
        return popem.Compiled(CALLBACKS[request.param](partly_defined))
    return popem.Compiled(cfunc(types.float64)(lambda x, n, _: 5.5 + x[1] ** 2 / (x[0] < 0.8)))


def outcome(objective, **keywords):
    try:
        result = popem.minimize(objective, SPACE, **RUN | keywords)
    except ZeroDivisionError as error:
        result = error.popem_result
    return result.stop, result.nfev, result.fun, result.message


@pytest.mark.parametrize("threads", [None, 2])
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_an_exception_counts_as_it_does_in_python(raising, on_error, threads):
    expected = outcome(in_python, on_error=on_error)
    assert ("failed" if on_error == "skip" else "interrupted") in expected[-1]
    assert outcome(raising, on_error=on_error, threads=threads) == expected


def test_rows_before_an_exception_count_under_constraints(raising):
    keywords = {"constraints": lambda x: 0.1 - x[1]}
    assert outcome(raising, **keywords) == outcome(in_python, **keywords)


def test_runs_in_several_threads_keep_their_own_exceptions(raising):
    sound = popem.Compiled(PROTOTYPE(lambda x, n, data: time.sleep(0) or x[0]))
    jobs = [(raising, "raise"), (sound, "raise"), (raising, "skip")] * 3
    run = lambda job: outcome(job[0], on_error=job[1], threads=2)  # noqa: E731
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(run, jobs))
    assert together == list(map(run, jobs))


@pytest.mark.parametrize("wrap", CALLBACKS.values(), ids=CALLBACKS)
def test_threads_can_call_back_under_constraints(wrap):
    threads = set()

    def slow(x, n, data):
        threads.add(threading.get_ident())
        time.sleep(1e-4)
        return partly_defined(x)

    keywords = {"constraints": lambda x: 0.1 - x[1], "on_error": "skip"}
    assert outcome(popem.Compiled(wrap(slow)), threads=2, **keywords) == outcome(
        in_python, **keywords
    )
    assert len(threads) == 2


def test_sampling_and_rare_events_see_the_exception(raising, unraisable):
    with pytest.raises(ZeroDivisionError) as caught:
        popem.sample(raising, SPACE, seed=0)
    assert caught.value.popem_result.stop == "interrupted"
    with pytest.warns(popem.ConvergenceWarning, match="evaluations failed"):
        chains = popem.sample(raising, SPACE, seed=0, on_error="skip")
    assert chains.draws[..., 0].max() < 0.8
    with pytest.raises(ZeroDivisionError) as caught:
        popem.rare_event(raising, 20, popem.models.Gaussian([0, 0], 1), seed=0)
    assert sys.unraisablehook == unraisable.append


@pytest.mark.parametrize("wrap", CALLBACKS.values(), ids=CALLBACKS)
def test_ctrl_c_in_a_callback_is_never_skipped(wrap):
    calls = []

    def objective(x, n, data):
        if len(calls) == 30:
            signal.raise_signal(signal.SIGINT)
        calls.append(x[0])
        return x[0]

    with pytest.raises(KeyboardInterrupt) as caught:
        popem.minimize(popem.Compiled(wrap(objective)), SPACE, on_error="skip", **RUN)
    result = caught.value.popem_result
    assert (result.nfev, result.fun) == (30, min(calls))


@pytest.mark.parametrize("wrap", CALLBACKS.values(), ids=CALLBACKS)
def test_a_callback_that_returns_no_number_raises(wrap):
    with pytest.raises(TypeError, match="real number"):
        popem.minimize(popem.Compiled(wrap(lambda x, n, data: None)), SPACE, **RUN)


def test_unrelated_errors_go_to_the_previous_hook(unraisable):
    class Litter:
        def __del__(self):
            raise OSError

    def callback(result):
        PROTOTYPE(lambda x, n, data: 1 / n)(None, 0, None)

    littering = popem.Compiled(PROTOTYPE(lambda x, n, data: float(bool(Litter()))))
    result = popem.minimize(littering, SPACE, callback=callback, **RUN)
    assert [report.exc_type for report in unraisable] == ([OSError] * 200 + [ZeroDivisionError]) * 3
    assert result.success
    unraisable.clear()


class Record(ctypes.Structure):
    _fields_ = (("letter", ctypes.c_char),)


LETTER, CFFI_RECORD = ctypes.c_char(b"A"), cffi.FFI()
CFFI_RECORD.cdef("struct record { char letter; };")
DATA = {
    "bytes": b"A",
    "c_char_p": c_char_p(b"A"),
    "c_wchar_p": ctypes.c_wchar_p("A"),
    "c_void_p": c_void_p(ctypes.addressof(LETTER)),
    "pointer": ctypes.pointer(LETTER),
    "byref": ctypes.byref(LETTER),
    "offset": ctypes.byref(ctypes.create_string_buffer(b"zA"), 1),
    "scalar": LETTER,
    "array": ctypes.create_string_buffer(b"A"),
    "structure": Record(b"A"),
    "as_parameter": SimpleNamespace(_as_parameter_=SimpleNamespace(_as_parameter_=c_char_p(b"A"))),
    "numpy": np.array([65], np.uint8).ctypes,
    "cffi": FFI.new("char[]", b"A"),
    "cffi_struct": CFFI_RECORD.new("struct record *", [b"A"])[0],
}


def value(pointer, data):
    return popem.minimize(popem.Compiled(pointer, data), SPACE, max_evals=1).fun


@pytest.mark.parametrize("data", DATA.values(), ids=DATA)
def test_data_arrives_as_ctypes_would_pass_it(data):
    assert value(PROTOTYPE(lambda x, n, data: ctypes.string_at(data, 1)[0]), data) == ord("A")


def test_a_function_or_an_object_may_be_the_data():
    address = PROTOTYPE(lambda x, n, data: data)
    assert value(address, address) == ctypes.cast(address, c_void_p).value
    assert value(address, ctypes.py_object(SPACE)) == id(SPACE)


@pytest.mark.parametrize("data", ["A", 1.5, [1], FFI.cast("double", 3)])
def test_data_without_an_address_is_refused(data):
    with pytest.raises(TypeError, match="data must be"):
        popem.Compiled(PROTOTYPE(partly_defined), data)


def test_ndpointer_argtypes_are_taken_and_checked():
    callback = PROTOTYPE(lambda x, n, data: c_double.from_address(data).value)
    function = ctypes.cast(callback, PROTOTYPE)
    for kind in ndpointer(), ndpointer(float, flags="C"), ndpointer(float, shape=(2,)):
        function.argtypes = kind, c_size_t, kind
        assert value(SimpleNamespace(_as_parameter_=function), np.array([7.0, 8.0])) == 7
    with pytest.raises(TypeError, match="must have data type float64"):
        value(function, np.array([7, 8]))
    function.argtypes = ndpointer(np.float32), c_size_t, c_char_p
    with pytest.raises(TypeError, match="x points to float32"):
        value(function, None)


def test_a_function_that_needs_the_gil_is_refused():
    function = ctypes.PYFUNCTYPE(c_double, *ARGUMENTS)(partly_defined)
    for pointer in function, ctypes.pythonapi["PyFloat_AsDouble"]:
        with pytest.raises(TypeError, match="needs the GIL"):
            popem.Compiled(pointer)
