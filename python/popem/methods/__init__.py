"""Search methods: each is a name for `method=`, and a class that takes its parameters."""

from typing import Any

from ._annealing import Annealing
from ._base import Method
from ._default import Default
from ._em import EM
from ._evolution import CMAES, XNES, GaussianAdaptation, OnePlusOne
from ._presets import (
    PBIL,
    UMDA,
    CrossEntropy,
    GeneticAlgorithm,
    HillClimbing,
    Mixture,
    ParticleFilter,
)
from ._structure import BOA, MIMIC, DependencyTree

__all__ = [
    "BOA",
    "CMAES",
    "EM",
    "MIMIC",
    "PBIL",
    "UMDA",
    "XNES",
    "Annealing",
    "CrossEntropy",
    "Default",
    "DependencyTree",
    "GaussianAdaptation",
    "GeneticAlgorithm",
    "HillClimbing",
    "Method",
    "Mixture",
    "OnePlusOne",
    "ParticleFilter",
]

BY_NAME: dict[str, type[Method]] = {
    "umda": UMDA,
    "pbil": PBIL,
    "cross-entropy": CrossEntropy,
    "mixture": Mixture,
    "ga": GeneticAlgorithm,
    "hill-climbing": HillClimbing,
    "annealing": Annealing,
    "mimic": MIMIC,
    "tree": DependencyTree,
    "boa": BOA,
    "particle-filter": ParticleFilter,
    "gaussian-adaptation": GaussianAdaptation,
    "one-plus-one": OnePlusOne,
    "cma-es": CMAES,
    "xnes": XNES,
}


def resolve(method: Any, space: Any) -> Method:
    """The method that `method=` stands for; an error names those that serve the space."""
    if method is None:
        method = Default()
    chosen = BY_NAME.get(method) if isinstance(method, str) else method
    if isinstance(chosen, type) and chosen in BY_NAME.values():
        chosen = chosen()
    if isinstance(chosen, Method) and chosen._serves(space):
        return chosen
    if not isinstance(method, str | Method):
        raise TypeError(f"method must be a name, a class of popem.methods or an EM, not {method!r}")
    names = ", ".join(repr(name) for name, kind in BY_NAME.items() if kind._serves(space))
    problem = "is unknown" if chosen is None else "cannot serve this space"
    raise ValueError(f"method {method!r} {problem}; for {space!r} choose from {names}")
