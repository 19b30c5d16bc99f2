"""Spaces, methods and models as plain data: a class's name, and its arguments.

Only popem's own classes are ever built from a description. Of a user's object it keeps the name.
"""

import inspect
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
