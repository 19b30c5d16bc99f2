"""Finds faults that R-hat and ESS miss: an improper density, and draws spoiled by rounding."""

import numpy as np

from ..spaces import Reals, Space
from ..spaces._reals import HORIZON
from ._chains import Chains

#: Rules of thumb. A draw beyond this, in an unbounded variable, is taken to be running off.
_FAR = HORIZON / 1e5
#: Each effective draw of a real variable should have a value of its own. Rounding is blamed if the
#: distinct values are fewer than both this number and this share of the effective sample size.
_MIN_DISTINCT, _MIN_DISTINCT_SHARE = 100, 0.25


def diagnose(chains: Chains, space: Space, ess: float) -> str | None:
    """A message that describes a fault that more draws would not mend, or None."""
    if not isinstance(space, Reals) or chains.draws.size == 0:
        return None
    draws = chains.draws.reshape(-1, space.n)
    has_run_up = (draws.max(axis=0) > _FAR) & (space.upper > HORIZON)
    has_run_down = (draws.min(axis=0) < -_FAR) & (space.lower < -HORIZON)
    for i in np.flatnonzero(has_run_up | has_run_down):
        return (
            f"variable {i} has run off towards {HORIZON:g}, the furthest that chains go, so the "
            "density seems improper (its integral is infinite); give it a prior or bounds"
        )
    if not chains._is_adequate(ess):
        return None
    for i in np.flatnonzero(space.lower < space.upper):
        count = len(np.unique(draws[:, i]))
        if count < min(_MIN_DISTINCT, _MIN_DISTINCT_SHARE * chains.ess[i]):
            return (
                f"rounding leaves variable {i} with only {count} distinct values, as the density "
                f"is too narrow for its bounds [{space.lower[i]:g}, {space.upper[i]:g}] or for its "
                "distance from zero; tighten or drop the bounds, or rescale the variable"
            )
    return None
