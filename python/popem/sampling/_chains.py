"""`Chains`, the result of `sample`, with its effective sample sizes and R-hats."""

from functools import cached_property
from typing import Any

import numpy as np

from .._result import Stop
from .._types import Array, Floats

#: The largest R-hat that counts as converged, from Vehtari, Gelman, Simpson, Carpenter and Burkner.
MAX_RHAT = 1.01
#: Diagnostics are NaN below this many draws a chain, so that each half of one has four.
_MIN_DRAWS = 8
#: The batches a chain in `batch_means_ess`. They are few, so that each outlasts slow mixing.
_BATCHES = 4


class ConvergenceWarning(UserWarning):
    """The chains may not represent the density."""


class Chains:
    """Draws from a density, warm-up excluded.

    Attributes:
        draws: By chain, draw and variable.
        log_density: By chain and draw.
        acceptance: Each chain's share of accepted proposals.
        thin: The steps between two draws.
        nfev: The evaluations of the density, warm-up included.
        nfail: Those that failed, and were taken for a density of zero.
        stop: "converged" if `ess` and `rhat` are adequate, and otherwise the limit that ended the
            run: "max_generations" stands for `draws`, and "exhausted" for the range or the
            precision of floats, which a warning explains.
        seed: What it takes to repeat the run.
    """

    def __init__(
        self,
        draws: Array,
        log_density: Floats,
        acceptance: Floats,
        thin: int,
        counts: tuple[int, int],
        seed: int,
    ) -> None:
        self.draws, self.log_density, self.acceptance = draws, log_density, acceptance
        self.thin, (self.nfev, self.nfail), self.seed = thin, counts, seed
        self.stop: Stop | None = None

    def _statistic(self, name: str, if_constant: float) -> Floats:
        """ArviZ's statistic `name` by variable, or `if_constant` for one that never changes."""
        from arviz_stats.base import array_stats

        chains, count, n = self.draws.shape
        if count < _MIN_DRAWS:
            return np.full(n, np.nan)
        # R-hat needs two chains; the halves of one will do.
        draws = self.draws if chains > 1 else self.draws[:, count % 2 :].reshape(2, -1, n)
        series = np.moveaxis(draws, 2, 0).astype(np.float64, order="C")
        with np.errstate(all="ignore"):
            values = np.array(getattr(array_stats, name)(series), ndmin=1, dtype=np.float64)
            if name == "rhat":
                # Folded R-hat is 0 / 0 for a variable that takes two values equally often.
                for i in np.flatnonzero(np.isnan(values)):
                    values[i] = array_stats.rhat(series[i], method="split")
        values[np.ptp(series, axis=(1, 2)) == 0] = if_constant
        return values

    @cached_property
    def ess(self) -> Floats:
        """Each variable's bulk effective sample size, over all chains."""
        return self._statistic("ess", self.log_density.size * float(self.acceptance.any()))

    @cached_property
    def rhat(self) -> Floats:
        """Each variable's rank-normalized split R-hat."""
        return self._statistic("rhat", 1.0)

    def _is_adequate(self, ess: float) -> bool:
        return bool(self.ess.min() >= ess and self.rhat.max() <= MAX_RHAT)

    def to_arviz(self) -> Any:
        """The draws as `x` and their log-densities as `lp`, in ArviZ's own container."""
        import arviz

        groups = {"posterior": {"x": self.draws}, "sample_stats": {"lp": self.log_density}}
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(**groups)
        return arviz.from_dict(groups)

    def __repr__(self) -> str:
        return (
            f"Chains(shape={self.draws.shape}, stop='{self.stop}', min ess={self.ess.min():.0f}, "
            f"max rhat={self.rhat.max():.3f}, nfev={self.nfev}, seed={self.seed})"
        )


def batch_means_ess(draws: Array) -> float:
    """The least effective sample size among variables and their spreads, from batch means.

    `draws` is by draw, chain and variable. It takes a fraction of the time of `Chains.ess`, and
    is never much below the number of batches in all the chains.
    """
    length = len(draws) // _BATCHES
    if length == 0:
        return 0.0
    centred = draws[: _BATCHES * length] - draws.mean(axis=(0, 1))
    least = float(_BATCHES * length * draws.shape[1])
    for series in centred, np.abs(centred):
        means = series.reshape(_BATCHES, length, *draws.shape[1:]).mean(axis=1)
        between, total = means.var(axis=(0, 1), ddof=1), series.var(axis=(0, 1))
        shares = np.divide(between, total, out=np.zeros_like(total), where=total > 0)
        least = min(least, _BATCHES * draws.shape[1] / max(shares.max(), 1e-300))
    return least
