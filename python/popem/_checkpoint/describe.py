"""Spaces, methods and models as plain data: a class's name, and its arguments.

Only popem's own classes are ever built from a description. Of a user's object it keeps the name.
"""

import copy
import inspect
import json
from typing import Any

import numpy as np

from .. import methods, models, spaces, weights
from .._types import Data
from ..models import Model
from ..spaces._product import Product

_CLASSES = {
    name: getattr(module, name)
    for module in (methods, models, spaces, weights)
    for name in module.__all__
}
#: What a fit learns is state, and no part of a model's description.
_LEARNED = {"probabilities", "weights", "mean", "std", "cov", "means", "covariances"}


def describe(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        items = np.ravel(value)
        return items[0].item() if len(items) and (items == items[0]).all() else items.tolist()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.dtype):
        return value.name
    if type(value) is list:
        return [describe(item) for item in value]
    if type(value) is tuple:
        return {"tuple": describe(list(value))}
    if isinstance(value, Product):
        return {
            "dict": [[describe(key), describe(member)] for key, member in value.members.items()]
        }
    if _CLASSES.get(type(value).__name__) is type(value):
        return {"class": type(value).__name__, "arguments": _arguments(value)}
    return {"foreign": getattr(value, "__qualname__", type(value).__qualname__)}


def _arguments(value: Any) -> Data:
    names = [name for name in inspect.signature(type(value)).parameters if name in vars(value)]
    if isinstance(value, spaces.Choices):
        return (
            {"sizes": value.sizes.tolist()}
            if value.options is None
            else {"options": describe(value.options), "n": value.n}
        )
    return {
        name: describe(vars(value)[name])
        for name in names
        if not (isinstance(value, Model) and name in _LEARNED)
    }


def rebuild(description: Any, what: str) -> Any:
    """The inverse of `describe`, for the argument `what` of `Optimizer.load`."""
    if isinstance(description, list):
        return [rebuild(item, what) for item in description]
    if not isinstance(description, dict):
        return description
    if "foreign" in description:
        raise ValueError(f"a file cannot hold your {description['foreign']}; give {what}= again")
    if "tuple" in description:
        return tuple(rebuild(description["tuple"], what))
    if "dict" in description:
        return dict(rebuild(description["dict"], what))
    arguments = {name: rebuild(value, what) for name, value in description["arguments"].items()}
    return _CLASSES[description["class"]](**arguments)


def is_same(saved: Any, now: Any) -> bool:
    """Whether two descriptions agree. A keyword newer than the file counts as its default."""
    if isinstance(saved, list) and isinstance(now, list):
        return len(saved) == len(now) and all(map(is_same, saved, now))
    if not (isinstance(saved, dict) and isinstance(now, dict)):
        return json.dumps(saved) == json.dumps(now)
    if "class" in now and saved.get("class") == now["class"]:
        parameters = inspect.signature(_CLASSES[now["class"]]).parameters
        defaults = {name: describe(parameters[name].default) for name in now["arguments"]}
        saved, now = defaults | saved["arguments"], now["arguments"]
    return saved.keys() == now.keys() and all(is_same(saved[key], now[key]) for key in now)


def describe_model(model: Any) -> Data:
    """A model with its parameters."""
    for name in "state", "from_state":
        if not callable(getattr(model, name, None)):
            raise TypeError(f"a checkpoint needs a {name} method on {type(model).__name__}")
    return {"description": describe(model), "state": model.state()}


def restore_model(saved: Data, blank: Any, space: spaces.Space) -> Any:
    """The inverse of `describe_model`. `blank` is the model that the method would start from."""
    if "object" in saved:
        # A pickle holds the model itself, and so needs no `state` method.
        blank = saved["object"]
    elif "class" in saved["description"]:
        # The saved run may have begun from an `x0` model with other settings than the method's.
        blank = rebuild(saved["description"], "method")._for_run(space, None, 0)
    return copy.deepcopy(blank).from_state(saved["state"]) if "state" in saved else blank
