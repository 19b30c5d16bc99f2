"""Whether the user's functions have changed, judged by evaluating one stored trial again."""

import math
from collections.abc import Callable
from decimal import Decimal
from functools import partial

import numpy as np

from .._evaluation.trials import Table

#: Two outputs this close are the same but for rounding. A constraint is often a small difference
#: of large numbers, so its signed value gets the tolerance of an equality.
_RELATIVE_TOLERANCE, _VIOLATION_TOLERANCE, _CONSTRAINT_TOLERANCE = 1e-9, 1e-12, 1e-6
#: A stored output that differs is measured again, to see whether noise explains the gap. It does if
#: the gap is within this many times the range of the fresh outputs; the stored one is the luckiest
#: of the run, so it may lie some five standard deviations out.
_NOISE_FACTOR = 20
#: This many equal outputs show that there is no noise. With this many, a range too small to pass
#: an unchanged objective comes about once in a million.
_MIN_PROBES, _MAX_PROBES = 3, 8
#: Rounding hides slight noise from all but the luckiest output. That one may then be off by this
#: many units of its last digit, provided that they are no more than this share of it, or of 1.
_LAST_DIGITS, _LAST_DIGITS_SHARE = 5, 1e-5


def outputs_change(witness: Table, probe: Callable[[], Table], is_noisy: bool) -> str | None:
    """Words any change from the one trial of `witness` to what `probe` gives for its point."""
    probes = [probe()]

    def change(what: str, read: Callable[[Table], float], tolerance: float) -> str | None:
        while not _is_explained(read(witness), fresh := list(map(read, probes)), tolerance):
            if len(fresh) >= (_MIN_PROBES if len(np.unique(fresh)) == 1 else _MAX_PROBES):
                return f"{what} {read(witness)} is now {fresh[0]}"
            probes.append(probe())
        return None

    if not is_noisy and (
        found := change("a stored value of", lambda it: float(it["values"][0]), 0)
    ):
        return f"the objective has changed, as {found}"
    found = change("a violation of", lambda it: float(it["violations"][0]), _VIOLATION_TOLERANCE)
    # The signed values also show a change that leaves the witness feasible.
    for index in range(0 if is_noisy else len(_signed(witness))):
        read = partial(_signed_value, index)
        found = found or change("a value of", read, _CONSTRAINT_TOLERANCE)
    return found and f"the constraints have changed, as {found}"


def _signed(trial: Table) -> list[float]:
    """The constraints' values, without those that only pad a table to its width."""
    values = (
        value for name in ("inequalities", "equalities") for value in trial.get(name, [[]])[0]
    )
    return [float(value) for value in values if math.isfinite(value)]


def _signed_value(index: int, trial: Table) -> float:
    return values[index] if index < len(values := _signed(trial)) else math.nan


def _is_explained(before: float, fresh: list[float], tolerance: float) -> bool:
    """Whether rounding, or the noise that the fresh outputs show, can explain the stored one."""
    if math.isclose(before, fresh[-1], rel_tol=_RELATIVE_TOLERANCE, abs_tol=tolerance):
        return True
    finite = [value for value in fresh if math.isfinite(value)]
    if not (finite and math.isfinite(before)):
        return False
    gap, digit = abs(before - finite[0]), _last_digit([before, finite[0]])
    is_hidden = digit < 1 and gap <= min(
        _LAST_DIGITS * digit, _LAST_DIGITS_SHARE * max(1, abs(before))
    )
    return is_hidden or gap <= _NOISE_FACTOR * (max(finite) - min(finite))


def _last_digit(values: list[float]) -> float:
    """The step of the coarsest grid, of decimals or of float32, that all the values lie on."""
    step = 10.0 ** min(
        int(Decimal(repr(value)).normalize().as_tuple().exponent) for value in values
    )
    with np.errstate(over="ignore"):
        singles = np.array(values, np.float32)
    return max(step, float(np.spacing(abs(singles).max()))) if singles.tolist() == values else step
