"""Methods: each is a name for `method=`, and a class that takes its parameters."""

from typing import Any

from ..spaces import Bits, Reals
from ._annealing import Annealing, Langevin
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
from ._restarts import Bayesian, DifferentialEvolution, TrustRegion
from ._samplers import (
    DEMC,
    MALA,
    AdaptiveMALA,
    AdaptiveMetropolis,
    DefaultSampler,
    DEMCz,
    Evolutionary,
    ManifoldMALA,
    Metropolis,
    MetropolisGaA,
    Sampler,
)
from ._structure import BOA, MIMIC, DependencyTree

__all__ = [
    "BOA",
    "CMAES",
    "DEMC",
    "EM",
    "MALA",
    "MIMIC",
    "PBIL",
    "UMDA",
    "XNES",
    "AdaptiveMALA",
    "AdaptiveMetropolis",
    "Annealing",
    "Bayesian",
    "CrossEntropy",
    "DEMCz",
    "Default",
    "DefaultSampler",
    "DependencyTree",
    "DifferentialEvolution",
    "Evolutionary",
    "GaussianAdaptation",
    "GeneticAlgorithm",
    "HillClimbing",
    "Langevin",
    "ManifoldMALA",
    "Method",
    "Metropolis",
    "MetropolisGaA",
    "Mixture",
    "OnePlusOne",
    "ParticleFilter",
    "Sampler",
    "TrustRegion",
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
    "langevin": Langevin,
    "trust-region": TrustRegion,
    "bayesian": Bayesian,
    "de": DifferentialEvolution,
}


SAMPLERS: dict[str, type[Sampler]] = {
    "metropolis": Metropolis,
    "adaptive-metropolis": AdaptiveMetropolis,
    "metropolis-gaa": MetropolisGaA,
    "de-mc": DEMC,
    "de-mcz": DEMCz,
    "evolutionary": Evolutionary,
    "mala": MALA,
    "manifold-mala": ManifoldMALA,
    "adaptive-mala": AdaptiveMALA,
}


def _resolve(method: Any, space: Any, by_name: dict[str, Any], base: type) -> Any:
    """The method that `method=` stands for; an error names those that serve the space."""
    chosen: Any = method
    if isinstance(method, str):
        chosen = by_name[method]() if method in by_name else None
    elif isinstance(method, type) and method in by_name.values():
        chosen = method()
    if isinstance(chosen, base) and chosen._serves(space):  # type: ignore[attr-defined]
        return chosen
    if not isinstance(method, str | base):
        raise TypeError(
            f"method must be a name or a {base.__name__} of popem.methods, not {method!r}"
        )
    names = ", ".join(repr(name) for name, kind in by_name.items() if kind._serves(space))
    problem = "is unknown" if chosen is None else "cannot serve this space"
    advice = f"for {space!r} choose from {names}" if names else f"none serves {space!r}"
    raise ValueError(f"method {method!r} {problem}; {advice}")


def resolve(method: Any, space: Any) -> Method:
    chosen: Method = _resolve(Default() if method is None else method, space, BY_NAME, Method)
    return chosen


def resolve_sampler(method: Any, space: Any) -> Sampler:
    if not isinstance(space, Reals | Bits):
        raise ValueError(f"sample takes one Reals(n, ...) or Bits(n), not {space!r}")
    default = Evolutionary() if space._packed else DefaultSampler()
    chosen: Sampler = _resolve(default if method is None else method, space, SAMPLERS, Sampler)
    return chosen
