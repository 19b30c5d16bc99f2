"""The constrained problems that figures are reported on. `constrained_tuning.py` has the others."""

import contextlib
import functools
import tempfile

import numpy as np
from constrained_harness import Design
from popem import Integers, Reals

CEC2006 = [number for number in range(1, 25) if number not in (12, 20, 22)]
#: The suite's own optima let equalities be off by 1e-4. These are the optima when they hold.
_EXACT_OPTIMA = {
    **{3: -1.0, 5: 5126.4981, 11: 0.75, 13: 0.0539498, 14: -47.761091},
    **{15: 961.71517, 17: 8853.5399, 21: 193.78813, 23: -400.0},
}


@functools.cache
def cec2006(number):
    from pymoo.problems import get_problem

    problem = get_problem(f"g{number}")

    def outputs(x):
        found = {}
        problem._evaluate(x[None], found)
        value, inequalities, equalities = (np.ravel(found.get(key, [])) for key in "FGH")
        return value[0], inequalities, equalities

    least = _EXACT_OPTIMA.get(number) or float(problem.pareto_front().min())
    return Design(outputs, Reals(problem.n_var, lower=problem.xl, upper=problem.xu), least)


@functools.cache
def bbob_constrained(function, n):
    import cocoex

    options = f"dimensions:{n} function_indices:{function} instance_indices:1"
    problem = (suite := cocoex.Suite("bbob-constrained", "", options))[0]
    # COCO reveals an optimum only by writing it to the current folder.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        problem._best_parameter("print")
        least = problem(np.loadtxt("._bbob_problem_best_parameter.txt"))

    def outputs(x, _keeps_the_problem_alive=suite):
        return problem(x), problem.constraint(x), []

    return Design(outputs, Reals(n, lower=-5, upper=5), least, problem.initial_solution)


def welded_beam(x):
    weld, length, height, width = x
    radius = np.hypot(length, weld + height) / 2
    inertia = 2 * 2**0.5 * weld * length * (length**2 / 12 + (weld + height) ** 2 / 4)
    direct, twist = 6000 / (2**0.5 * weld * length), 6000 * (14 + length / 2) * radius / inertia
    shear = np.sqrt(direct**2 + direct * twist * length / radius + twist**2)
    buckling = 102372.449 * (1 - 0.0282346 * height) * height * width**3
    limits = [
        shear - 13600,
        504000 / (width * height**2) - 30000,
        weld - width,
        2.1952 / (height**3 * width) - 0.25,
        6000 - buckling,
    ]
    return 1.10471 * weld**2 * length + 0.04811 * height * width * (14 + length), limits, []


def spring(x):
    wire, coil, turns = x
    shear = (4 * coil**2 - wire * coil) / (12566 * (coil * wire**3 - wire**4))
    limits = [
        1 - coil**3 * turns / (71785 * wire**4),
        shear + 1 / (5108 * wire**2) - 1,
        1 - 140.45 * wire / (coil**2 * turns),
        (wire + coil) / 1.5 - 1,
    ]
    return (turns + 2) * coil * wire**2, limits, []


def speed_reducer(x):
    width, module, teeth, first, second, thin, thick = x
    pitch = module * teeth
    weight = (
        0.7854 * width * module**2 * (3.3333 * teeth**2 + 14.9334 * teeth - 43.0934)
        - 1.508 * width * (thin**2 + thick**2)
        + 7.4777 * (thin**3 + thick**3)
        + 0.7854 * (first * thin**2 + second * thick**2)
    )
    ratios = [
        27 / (width * module * pitch),
        397.5 / (width * pitch**2),
        1.93 * first**3 / (pitch * thin**4),
        1.93 * second**3 / (pitch * thick**4),
        np.sqrt((745 * first / pitch) ** 2 + 16.9e6) / (110 * thin**3),
        np.sqrt((745 * second / pitch) ** 2 + 157.5e6) / (85 * thick**3),
        pitch / 40,
        5 * module / width,
        width / (12 * module),
        (1.5 * thin + 1.9) / first,
        (1.1 * thick + 1.9) / second,
    ]
    return weight, np.subtract(ratios, 1), []


def pressure_vessel(x):
    shell, head, radius, length = x[0] / 16, x[1] / 16, x[2], x[3]
    cost = 0.6224 * shell * radius * length + 1.7781 * head * radius**2
    volume = np.pi * radius**2 * (length + 4 * radius / 3)
    limits = [0.0193 * radius - shell, 0.00954 * radius - head, 1296000 - volume]
    return cost + shell**2 * (3.1661 * length + 19.84 * radius), limits, []


def truss(x):
    outer, middle = x
    stiffness = 2**0.5 * outer**2 + 2 * outer * middle
    stresses = [(2**0.5 * outer + middle) / stiffness, middle / stiffness]
    stresses.append(1 / (2**0.5 * middle + outer))
    return 100 * (8**0.5 * outer + middle), 2 * np.array(stresses) - 2, []


def cantilever(x):
    return 0.0624 * x.sum(), [[61, 37, 19, 7, 1] @ x**-3.0 - 1], []


_REDUCER = {"lower": [2.6, 0.7, 17, 7.3, 7.3, 2.9, 5], "upper": [3.6, 0.8, 28, 8.3, 8.3, 3.9, 5.5]}
ENGINEERING = {
    "welded beam": Design(welded_beam, Reals(4, lower=0.1, upper=[2, 10, 10, 2]), 1.724852),
    "spring": Design(spring, Reals(3, lower=[0.05, 0.25, 2], upper=[2, 1.3, 15]), 0.01266523),
    "speed reducer": Design(speed_reducer, Reals(7, **_REDUCER), 2994.4711),
    "vessel": Design(
        pressure_vessel, Reals(4, lower=[1, 1, 10, 10], upper=[99, 99, 200, 200]), 5885.3328
    ),
    "truss": Design(truss, Reals(2, lower=0.001, upper=1), 263.89584),
    "cantilever": Design(cantilever, Reals(5, lower=0.01, upper=100), 1.3399564),
}


def stepped_beam(x):
    """Five segments, of which the three nearest to the wall have whole sizes."""
    widths, heights = x[[0, 1, 2, 6, 7]], x[[3, 4, 5, 8, 9]]
    stresses = 3e7 * np.arange(5, 0, -1) / (widths * heights**2)
    deflection = 1e4 * ([61, 37, 19, 7, 1] @ (1 / (widths * heights**3)))
    return 100 * widths @ heights, [*stresses - 14000, *heights - 20 * widths, deflection - 2.7], []


def batch_plant(x):
    """Kocis and Grossmann's: units, volumes, cycle times and batch sizes for two products."""
    units, volumes, cycles, batches = np.split(x, [3, 6, 8])
    sizes = np.array([[2, 3, 4], [4, 6, 3]]) * batches[:, None] - volumes
    times = np.array([[8, 20, 8], [16, 4, 4]]) - cycles[:, None] * units
    horizon = [40000, 20000] @ (cycles / batches) - 6000
    return 250 * units @ volumes**0.6, [*sizes.flat, *times.flat, horizon], []


def synthesis(x):
    """Yuan and others' process synthesis, with four binary choices."""
    (a, b, c, d), reals = x[:4], x[4:]
    cost = (a - 1) ** 2 + (b - 2) ** 2 + (c - 1) ** 2 - np.log(d + 1)
    limits = [
        a + b + c + reals.sum() - 5,
        c**2 + reals @ reals - 5.5,
        *(x[:3] + reals - [1.2, 1.8, 2.5]),
        d + reals[0] - 1.2,
        *np.square([b, c, b]) + reals[[1, 2, 2]] ** 2 - [1.64, 4.25, 4.64],
    ]
    return cost + ((reals - [1, 2, 3]) ** 2).sum(), limits, []


def _mixed(function, whole, lower, upper, least):
    """The first `whole` variables are integers."""
    space = {
        "whole": Integers(whole, lower=lower[:whole], upper=upper[:whole]),
        "real": Reals(len(lower) - whole, lower=lower[whole:], upper=upper[whole:]),
    }
    return Design(function, space, least)


_TEETH_FIRST = [2, 0, 1, 3, 4, 5, 6]
WITH_INTEGERS = {
    "vessel": _mixed(pressure_vessel, 2, [1, 1, 10, 10], [99, 99, 200, 200], 6059.7143),
    "speed reducer": _mixed(
        lambda x: speed_reducer(x[np.argsort(_TEETH_FIRST)]),
        1,
        *(np.take(ends, _TEETH_FIRST) for ends in _REDUCER.values()),
        2994.4711,
    ),
    "stepped beam": _mixed(
        stepped_beam,
        6,
        [1, 1, 1, 30, 30, 30, 1, 1, 30, 30],
        [5, 5, 5, 65, 65, 65, 5, 5, 65, 65],
        65318.663,
    ),
    "batch plant": _mixed(
        batch_plant,
        3,
        [1, 1, 1, 250, 250, 250, 20 / 3, 16 / 3, 40, 10],
        [3, 3, 3, 2500, 2500, 2500, 20, 16, 700, 450],
        38499.465,
    ),
    "synthesis": _mixed(synthesis, 4, [0] * 7, [1, 1, 1, 1, 1.2, 1.8, 2.5], 4.579582),
}


def design(family, key):
    match family:
        case "CEC 2006":
            return cec2006(key)
        case "bbob-constrained":
            return bbob_constrained(*key)
    return {"engineering": ENGINEERING, "integers": WITH_INTEGERS}[family][key]


#: The keys of each family. bbob-constrained's last twelve functions are Rastrigin's.
FAMILIES = {
    "engineering": list(ENGINEERING),
    "CEC 2006": CEC2006,
    "bbob-constrained": [(function, 5) for function in range(1, 55)],
    "integers": list(WITH_INTEGERS),
}
