"""Independent noise on workers, which would otherwise all draw from copies of one generator.

A generator arrives as a stand-in that is on a fresh stream. Until something draws from it, a copy
of it or a read of its state gives the original, so that common random numbers stay common.
"""

import copy
import functools
import gc
import io
import pickle
import random
import sys
import threading
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
from numpy.random import MT19937, PCG64, PCG64DXSM, SFC64, Generator, Philox, RandomState

#: A `Generator` is not here, as its bit generator holds all its state.
_KINDS = (random.Random, RandomState, MT19937, PCG64, PCG64DXSM, Philox, SFC64)


class _Watched(threading.local):
    """The generators that are on their original streams in this call, each with its state."""

    def __init__(self) -> None:
        self.generators: list[tuple[Any, bytes]] = []


_WATCHED = _Watched()


class _StandIn:
    _kind: Any
    _original: Any = None
    #: The pickled state at the start of the fresh stream.
    _start: bytes | None = None

    def _leave_original(self) -> None:
        _reseed(self)
        self._start = _fingerprint(self)

    def _read_state(self) -> None:
        # The objective may be about to draw and then restore this state, so it gets the original.
        if self._start == _fingerprint(self):
            _set_state(self, _state(self._original))
            _WATCHED.generators.append((self, _fingerprint(self)))

    def __reduce__(self) -> Any:
        plain = copy.deepcopy(self._original or self._kind())
        if self._start != _fingerprint(self):
            _set_state(plain, _state(self))
        return pickle.loads, (pickle.dumps(plain),)


@functools.cache
def _stand_in_class(kind: Any) -> Any:
    def get_state(self: _StandIn, *args: Any, **keywords: Any) -> Any:
        self._read_state()
        return getter(self, *args, **keywords)

    getter: Any
    members: dict[str, Any]
    if kind is random.Random:
        getter, members = kind.getstate, {"getstate": get_state}
    elif kind is RandomState:
        # A shallow copy of a RandomState shares its stream.
        getter, members = kind.get_state, {"get_state": get_state, "__copy__": lambda self: self}
    else:
        getter, members = kind.state.__get__, {"state": property(get_state, kind.state.__set__)}
        members["spawn"] = lambda _, n_children: kind().spawn(n_children)
    # NumPy checks a state against the name of the class.
    return type(kind.__name__, (_StandIn, kind), members | {"_kind": kind})


def _stand_in(pickled: bytes) -> Any:
    original = pickle.loads(pickled)
    if isinstance(original, Generator):
        return Generator(_stand_in(pickle.dumps(original.bit_generator)))
    kind: Any = type(original)
    is_legacy = kind is RandomState
    seed = copy.copy(original._bit_generator) if is_legacy else getattr(original, "seed_seq", None)
    stand_in = _stand_in_class(kind)(seed)
    stand_in._original = original
    stand_in._leave_original()
    return stand_in


def _state(generator: Any) -> Any:
    """The true state, even of a stand-in."""
    if isinstance(generator, RandomState):
        return RandomState.get_state(generator, legacy=False)
    if isinstance(generator, random.Random):
        return random.Random.getstate(generator)
    return getattr(generator, "_kind", type(generator)).state.__get__(generator)


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, RandomState | random.Random):
        generator.__setstate__(state)  # type: ignore[union-attr]
    else:
        generator.state = state


def _fingerprint(generator: Any) -> bytes:
    return pickle.dumps(_state(generator))


def _reseed(generator: Any) -> None:
    is_legacy = isinstance(generator, RandomState)
    fresh = RandomState(type(generator._bit_generator)()) if is_legacy else type(generator)()
    _set_state(generator, _state(fresh))


def after_call() -> None:
    """Gives a fresh stream to each watched generator that has moved or is a stand-in."""
    while _WATCHED.generators:
        generator, before = _WATCHED.generators.pop()
        if _fingerprint(generator) != before:
            _reseed(generator)
        elif isinstance(generator, _StandIn):
            generator._leave_original()


def _global_generators() -> tuple[Any, Any]:
    """What the functions of `random` and `np.random` draw from."""
    return random.seed.__self__, np.random.normal.__self__  # type: ignore[attr-defined]


def _global_generator(index: int) -> Any:
    return _global_generators()[index]


def _settle_annotations(function: FunctionType) -> None:
    """cloudpickle evaluates them, so those that name what only type checkers see become text."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format, get_annotations

        try:
            get_annotations(function)
        except NameError:
            function.__annotations__ = get_annotations(function, format=Format.STRING)


def dumps(task: Any) -> bytes:
    """Pickles the task with stand-ins, and then the names of the modules that it refers to."""
    modules, file = set(), io.BytesIO()

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, obj: Any) -> Any:
            if type(obj) in _KINDS:
                # The global ones go by name, so that `np.random.seed` still reaches their users.
                if obj in (shared := _global_generators()):
                    return _global_generator, (shared.index(obj),)
                return _stand_in, (pickle.dumps(obj),)
            if isinstance(obj, ModuleType | FunctionType | type):
                modules.add(obj.__name__ if isinstance(obj, ModuleType) else obj.__module__)
            if isinstance(obj, FunctionType):
                _settle_annotations(obj)
            return super().reducer_override(obj)

    Pickler(file).dump(task)
    pickle.dump(modules - {"__main__"}, file)
    return file.getvalue()


def loads(pickled: bytes, with_globals: bool) -> Any:
    """The task. With globals, the generators that forks and imports repeat are separated too."""
    file = io.BytesIO(pickled)
    task = pickle.load(file)
    if with_globals:
        for generator in _global_generators():
            _reseed(generator)
        for module in pickle.load(file):
            _separate(getattr(sys.modules.get(module), "__dict__", {}))
    return task


def _separate(namespace: dict[str, Any]) -> None:
    for name in list(namespace):
        value = namespace.get(name)
        holder = value.bit_generator if type(value) is Generator else value
        if type(holder) not in _KINDS or holder in _global_generators():
            continue
        if len(gc.get_referrers(value)) == len(gc.get_referrers(holder)) == 1:
            namespace[name] = _stand_in(pickle.dumps(value))
        else:
            # Its other owners would keep the original, so it is reseeded once a call has drawn.
            _WATCHED.generators.append((holder, _fingerprint(holder)))
