"""The public Gaussian models: their arguments and properties. `_gaussian_em` does the fitting."""

from typing import TYPE_CHECKING, Self

import numpy as np

from .._checks import finite, whole
from .._types import Data, Floats
from ._gaussian_em import Covariance, Gaussians, diagonals

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

#: Scales a strategy's variances, so that rounding cannot leave its covariance matrix indefinite.
_JITTER = 1 + 1e-12


class Gaussian(Gaussians):
    """A normal distribution with a `mean`, and `std` (a scalar or a vector) or `cov` (a matrix).

    `covariance` says what a fit learns: "spherical", "diagonal" or "full". By default it is
    diagonal if `std` is given, and otherwise full. Without parameters, a run starts it over the
    space or around `x0`.
    """

    def __init__(
        self,
        mean: "ArrayLike | None" = None,
        std: "ArrayLike | None" = None,
        *,
        cov: "ArrayLike | None" = None,
        covariance: Covariance | None = None,
    ) -> None:
        super().__init__(1, covariance or ("full" if std is None else "diagonal"), 1)
        if mean is None and std is None and cov is None:
            return
        if mean is None or (std is not None and cov is not None):
            raise ValueError("give a mean, and at most one of std and cov")
        means = finite("mean", mean).reshape(1, -1)
        spread = finite("std", 1 if std is None else std)
        if (spread < 0).any() or spread.size not in (1, means.size):
            raise ValueError(f"std must be at least 0, and a scalar or of length {means.size}")
        variances = np.zeros_like(means) + spread.ravel() ** 2
        self._set_checked(
            means, variances if cov is None else np.atleast_2d(finite("cov", cov))[None]
        )

    @property
    def mean(self) -> Floats:
        return np.asarray(self._if_fitted(self._means)[0])

    @property
    def std(self) -> Floats:
        """Each variable's standard deviation."""
        return np.asarray(np.sqrt(diagonals(self._if_fitted(self._covariances))[0]))

    @property
    def cov(self) -> Floats:
        """The covariance matrix."""
        spread = self._if_fitted(self._covariances)[0]
        return np.asarray(spread if spread.ndim == 2 else np.diag(spread))

    def _with_data(self, data: Data) -> Self:
        """This model with the mean and covariance of an evolution strategy in the core."""
        mean, spread = np.frombuffer(data["mean"]), np.frombuffer(data["covariance"]).copy()
        is_full = spread.size > mean.size
        model = self._with(covariance="full" if is_full else "diagonal")
        spread = spread.reshape(1, -1, mean.size) if is_full else spread[None]
        diagonals(spread)[:] *= _JITTER
        return model._set(self._shares, mean[None], spread)


class GaussianMixture(Gaussians):
    """A mixture of Gaussians: `weights`, and `means` and `covariances` with an entry each.

    `covariance` is "spherical", "diagonal" or "full", and `covariances` then has the shape (k,),
    (k, n) or (k, n, n). A fit takes `steps` EM steps from the current parameters, or up to 100
    where there are none yet. An emptied component is refilled by splitting the heaviest.
    """

    def __init__(
        self,
        components: int | None = None,
        covariance: Covariance = "full",
        *,
        means: "ArrayLike | None" = None,
        covariances: "ArrayLike | None" = None,
        weights: "ArrayLike | None" = None,
        steps: int = 3,
    ) -> None:
        centres = None if means is None else np.atleast_1d(finite("means", means))
        rows = 3 if centres is None else len(centres)
        self.components = whole("components", rows if components is None else components, 1, 10_000)
        self.steps = whole("steps", steps)
        super().__init__(self.components, covariance, self.steps)
        if centres is None:
            if covariances is not None or weights is not None:
                raise ValueError("covariances and weights need means to go with them")
            return
        if rows != self.components:
            raise ValueError(f"{components} components need as many means, not {rows}")
        centres = centres.reshape(rows, -1)
        spreads = finite("covariances", 1 if covariances is None else covariances)
        if spreads.ndim < 2:
            spreads = np.zeros_like(centres) + spreads.reshape(-1, 1)
        self._set_checked(centres, spreads, weights)

    @property
    def weights(self) -> Floats:
        return self._shares

    @property
    def means(self) -> Floats:
        return self._if_fitted(self._means)

    @property
    def covariances(self) -> Floats:
        spreads = self._if_fitted(self._covariances)
        return spreads[:, 0] if self.covariance == "spherical" else spreads
