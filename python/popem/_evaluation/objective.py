"""What a built-in problem tells a run about itself."""

from typing import Any

from .. import _core
from .._types import Direction
from ..spaces import Space


class BuiltIn:
    """An objective that the core evaluates; see `popem.problems`."""

    space: Space
    direction: Direction
    _problem: _core.Problem


def space_for(objective: Any, space: Any, direction: Direction) -> Any:
    """The space of a run: the one given, or a built-in problem's own."""
    if not isinstance(objective, BuiltIn):
        return space
    name = type(objective).__name__
    if objective.direction != direction:
        raise ValueError(f"{name} is a problem to {objective.direction}, not to {direction}")
    if space is None:
        return objective.space
    is_alike = isinstance(space, Space) and (
        space._packed if objective.space._packed else space == objective.space
    )
    if not (is_alike and space.n == objective.space.n):
        raise ValueError(f"{name} is defined on {objective.space!r}, not on {space!r}")
    return space


def direction_for(objective: Any, direction: Direction | None, caller: str) -> Direction:
    """The direction given, or a built-in problem's own."""
    if direction is not None:
        return direction
    if not isinstance(objective, BuiltIn):
        raise TypeError(f'{caller} needs direction="maximize" or direction="minimize"')
    return objective.direction
