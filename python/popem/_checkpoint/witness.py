"""Whether the user's functions have changed, judged by evaluating one stored trial again."""

import math
from collections.abc import Callable
from decimal import Decimal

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
#: The place of the violation among `_outputs`. A noisy run checks nothing else.
_VIOLATION = 1


def outputs_change(
    witness: Table, probe: Callable[[], Table], is_noisy: bool, noise: float
) -> str | None:
    """A message if `probe` no longer gives the outputs of `witness`, a table of one trial.

    `noise` is what the run measured. Fresh values may not show it, as noisy counts often tie.
    """
    stored, probes = _outputs(witness), [_outputs(probe())]
    checks = [
        ("the objective has changed, as a stored value of", _NOISE_FACTOR * noise),
        ("the constraints have changed, as a violation of", _VIOLATION_TOLERANCE),
    ]
    # The signed values also show a change that leaves the witness feasible.
    signed = ("the constraints have changed, as a value of", _CONSTRAINT_TOLERANCE)
    checks += [signed] * (len(stored) - len(checks))
    for index in [_VIOLATION] if is_noisy else [_VIOLATION, 0, *range(2, len(stored))]:
        subject, tolerance = checks[index]
        while True:
            fresh = [outputs[index] if index < len(outputs) else math.nan for outputs in probes]
            if _is_explained(stored[index], fresh, tolerance):
                break
            if len(fresh) >= (_MIN_PROBES if len(np.unique(fresh)) == 1 else _MAX_PROBES):
                return f"{subject} {stored[index]} is now {fresh[0]}"
            probes.append(_outputs(probe()))
    return None


def _outputs(trial: Table) -> list[float]:
    """The value, the violation, and the constraints' values without a table's padding."""
    signed = (x for name in ("inequalities", "equalities") for x in trial.get(name, [[]])[0])
    outputs = trial["values"][0], trial["violations"][0], *filter(math.isfinite, signed)
    return [float(output) for output in outputs]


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
