"""The probabilities of rare events."""

from ._cross_entropy import RareEvent, rare_event

__all__ = ["RareEvent", "rare_event"]
