"""What makes draws worthless, however well the chains have mixed."""

import numpy as np

from ..spaces import Reals, Space
from ..spaces._reals import HORIZON
from ._chains import Chains


def diagnose(chains: Chains, space: Space, ess: float) -> str | None:
    """A fault that more draws would not mend, in words."""
    if not isinstance(space, Reals) or chains.draws.size == 0:
        return None
    draws, far = chains.draws.reshape(-1, space.n), HORIZON / 1e5
    has_run_off = ((draws.max(axis=0) > far) & (space.upper > HORIZON)) | (
        (draws.min(axis=0) < -far) & (space.lower < -HORIZON)
    )
    for i in np.flatnonzero(has_run_off):
        return (
            f"variable {i} has run off towards {HORIZON:g}, the furthest that chains go, so the "
            "density seems improper (its integral is infinite); give it a prior or bounds"
        )
    if not chains._is_adequate(ess):
        return None
    for i in np.flatnonzero(space.lower < space.upper):
        # Each effective draw of a real variable has a value of its own.
        if (count := len(np.unique(draws[:, i]))) < min(100, chains.ess[i] / 4):
            return (
                f"rounding leaves variable {i} with only {count} distinct values, as the density "
                f"is too narrow for its bounds [{space.lower[i]:g}, {space.upper[i]:g}] or for its "
                "distance from zero; tighten or drop the bounds, or rescale the variable"
            )
    return None
