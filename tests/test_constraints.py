"""What the search makes of constraints. The optima are closed forms, or published."""

import itertools

import numpy as np
import popem
import pytest
from constrained_families import ENGINEERING, WITH_INTEGERS
from constrained_harness import evaluations, ours
from scipy.optimize import LinearConstraint

BOX = popem.Reals(5, lower=-5, upper=5)
#: The least of `bowl` within the unit ball, and where the variables add up to at most 0.
IN_BALL, IN_HALF = (5**0.5 - 1) ** 2, 5


def bowl(x):
    return ((x - 1) ** 2).sum()


def ball(x):
    return x @ x - 1


def median_gap(objective, space, least, budget, seeds=7, **keywords):
    results = [
        popem.minimize(objective, space, max_evals=budget, seed=seed, **keywords)
        for seed in range(seeds)
    ]
    assert all(result.success for result in results)
    return np.median([abs(result.fun - least) for result in results])


def test_a_boundary_is_reached_in_a_few_evaluations():
    for seed in range(20):
        keywords = {"max_evals": 100, "seed": seed}
        wall = popem.minimize(
            lambda x: (x[0] - 5.67) ** 2, [(-100, 100)], constraints=lambda x: 7 - x, **keywords
        )
        assert 7 <= wall.x[0] < 7 + 1e-9
        free = popem.minimize(
            lambda x: ((x - 0.5) ** 2).sum(),
            popem.Reals(2),
            constraints=lambda x: 1 - x[0],
            **keywords,
        )
        assert 0.25 <= free.fun < 0.25 + 1e-9


@pytest.mark.parametrize("form", ["exact", "float32", "rounded", "noisy", "bent"])
@pytest.mark.parametrize("name", ["welded beam", "speed reducer", "spring"])
def test_designs_are_solved_in_every_form(name, form):
    counts = [evaluations(ours, ENGINEERING[name], form, 1500, seed) for seed in range(5)]
    assert np.median(counts) < 300


@pytest.mark.parametrize("name", WITH_INTEGERS)
def test_designs_with_integers_are_solved(name):
    counts = [evaluations(ours, WITH_INTEGERS[name], "exact", 3000, seed) for seed in range(5)]
    assert np.median(counts) < 600


def test_a_constraint_near_a_pole_does_not_lead_the_search_astray():
    counts = [evaluations(ours, ENGINEERING["cantilever"], "exact", 2000, s) for s in range(9)]
    assert np.median(counts) < 600


def test_an_equality_with_an_integer_and_an_option():
    space = {
        "x": popem.Reals(2, lower=-9, upper=9),
        "k": popem.Integers(1, lower=0, upper=9),
        "toll": popem.Choices([0.7, 0.2, 1.5]),
    }
    least = min((k - 7.6) ** 2 + (3.3 - k) ** 2 / 2 + 0.2 for k in range(10))

    def cost(p):
        return p["x"] @ p["x"] + (p["k"] - 7.6) ** 2 + p["toll"]

    keywords = {"equalities": lambda p: p["x"].sum() + p["k"] - 3.3}
    assert median_gap(cost, space, least, 500, **keywords) < 1e-5


def test_integers_alone_meet_their_constraints():
    weights, values = np.array([7, 11, 13]), np.array([10, 16.5, 19])
    grid = np.array(list(itertools.product(range(60), repeat=3)))
    least = -(np.sqrt(grid) @ values)[grid @ weights <= 500].max()
    space, limit = popem.Integers(3, lower=0, upper=59), lambda x: x @ weights - 500
    assert median_gap(lambda x: -np.sqrt(x) @ values, space, least, 1000, constraints=limit) < 0.1


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_the_scales_of_constraints_do_not_matter(scale):
    def limits(x):
        return [scale * (x[0] - 0.5), (x[1] + x[2] ** 2) / scale, x[3]]

    # Along x[1] = -x[2]**2, the distance is least at the real root of 2 t**3 + 3 t - 1.
    (root,) = [t.real for t in np.roots([2, 0, 3, -1]) if abs(t.imag) < 1e-9]
    least = 0.25 + (1 + root**2) ** 2 + (1 - root) ** 2 + 1
    assert median_gap(bowl, BOX, least, 120, constraints=limits) < 1e-8


def test_hundreds_of_constraints():
    angles = np.linspace(0, 2 * np.pi, 400, endpoint=False)
    normals = np.column_stack([np.cos(angles), np.sin(angles)])
    keywords = {"constraints": lambda x: normals @ x - 1}
    assert median_gap(lambda x: -x[0], popem.Reals(2), -1, 40, **keywords) < 1e-9


@pytest.mark.parametrize(
    "verdict",
    [
        lambda x: float(ball(x) > 0),
        lambda x: 1 if ball(x) > 0 else -1,
        lambda x: np.inf if ball(x) > 0 else 0,
        lambda x: max(ball(x), 0),
    ],
)
def test_constraints_that_only_pass_or_fail(verdict):
    assert median_gap(bowl, BOX, IN_BALL, 3000, 5, constraints=verdict, x0=np.zeros(5)) < 1e-3


@pytest.mark.parametrize(
    ("works", "limit", "least", "budget"),
    [
        (lambda x: ball(x) <= 0, ball, IN_BALL, 200),
        (lambda x: x[0] > -0.2 and x[1] < 0.6, ball, IN_BALL, 200),
        (lambda x: x.sum() < 0, lambda x: x @ x - 50, IN_HALF, 2500),
    ],
)
def test_regions_where_the_objective_fails(works, limit, least, budget):
    def fragile(x):
        return bowl(x) if works(x) else np.nan

    keywords = {"constraints": limit, "x0": np.full(5, -0.1)}
    assert median_gap(fragile, BOX, least, budget, 5, **keywords) < 1e-4


@pytest.mark.parametrize("kind", ["constraints", "equalities"])
@pytest.mark.parametrize(("method", "budget"), [(None, 100), ("cma-es", 4000), ("de", 8000)])
def test_each_method_follows_a_curved_boundary(method, budget, kind):
    assert median_gap(bowl, BOX, IN_BALL, budget, 3, method=method, **{kind: ball}) < 1e-3


def test_restarts_find_the_better_of_two_islands():
    def islands(x):
        return min(((x - 0.5) ** 2).sum(), ((x + 3.5) ** 2).sum()) - 1

    space = popem.Reals(2, lower=-5, upper=5)
    assert median_gap(np.sum, space, -7 - 2**0.5, 400, constraints=islands) < 1e-8


@pytest.mark.parametrize("method", [None, "cma-es", "de", "trust-region", "bayesian"])
def test_linear_constraints_hold_at_every_evaluation(method):
    matrix = np.array([[1, 1, 1, 1, 1], [1, -1, 0, 0, 0], [0, 0, 3, 0, -1]])
    limits = LinearConstraint(matrix, [0, 0.5, -np.inf], [0, 4, -0.1])
    result = popem.minimize(bowl, BOX, constraints=limits, method=method, max_evals=100, seed=0)
    sums = result.evaluations.points @ matrix.T
    assert abs(sums[:, 0]).max() < 1e-12
    assert ((sums[:, 1] >= 0.5) & (sums[:, 1] <= 4) & (sums[:, 2] <= -0.1)).all()
    assert (result.to_dataframe().violation == 0).all()


def test_a_portfolio_on_the_simplex():
    aims, space = np.arange(20) / 10, popem.Reals(20, lower=0, upper=1)
    least = ((np.r_[np.zeros(16), 0.1, 0.2, 0.3, 0.4] - aims) ** 2).sum()
    keywords = {"constraints": LinearConstraint(np.ones(20), 1, 1)}
    assert median_gap(lambda x: ((x - aims) ** 2).sum(), space, least, 300, 3, **keywords) < 1e-7


def test_linear_constraints_on_integers_logs_and_fixed_variables():
    space = {
        "k": popem.Integers(1, lower=0, upper=9),
        "x": popem.Reals(2, lower=[0, 2], upper=[9, 2]),
        "rate": popem.Reals(1, lower=1e-3, upper=10, log=True),
    }
    limits = LinearConstraint([[1, 1, 1, 0], [0, 1, 0, 1]], [6.5, -np.inf], [6.5, 2])

    def cost(p):
        return (p["k"] - 3.9) ** 2 - np.log(p["rate"])

    assert median_gap(cost, space, 0.01 - np.log(1.5), 200, constraints=limits) < 1e-7


def test_a_gradient_is_used_under_constraints():
    calls = []

    def gradient(x):
        calls.append(x)
        return 2 * (x - 1)

    assert median_gap(bowl, BOX, IN_BALL, 60, constraints=ball, gradient=gradient) < 1e-8
    assert calls


@pytest.mark.parametrize("kind", ["constraints", "equalities"])
def test_all_optima_on_a_circle(kind):
    def product(x):
        return (x[0] * x[1]) ** 2

    keywords = {kind: ball, "direction": "maximize", "max_evals": 20_000}
    for seed in range(3):
        optima = popem.find_optima(product, [(-2, 2)] * 2, seed=seed, **keywords)
        assert abs(optima.x) == pytest.approx(np.full((4, 2), 0.5**0.5), abs=1e-3)
        assert len(np.unique(np.sign(optima.x), axis=0)) == 4
        assert getattr(optima, kind)[:, 0] == pytest.approx([ball(x) for x in optima.x])


def test_linear_inequalities_that_leave_no_room_between_them():
    """All of two supplies is demanded in three places. The cheapest plan costs 310."""
    matrix = np.r_[np.kron(np.eye(2), np.ones(3)), np.kron(np.ones(2), np.eye(3))]
    limits = LinearConstraint(matrix, [-np.inf] * 2 + [20] * 3, [30] * 2 + [np.inf] * 3)
    costs = np.array([4, 6, 9, 5, 3, 8])
    assert median_gap(lambda x: costs @ x, [(0, 30)] * 6, 310, 40, constraints=limits) < 1e-8


def test_a_linear_equality_in_a_vast_box():
    limits = LinearConstraint([1, 2, 3], 1, 1)
    assert median_gap(bowl, [(-1e9, 1e9)] * 3, 25 / 14, 300, constraints=limits) < 1e-6


def test_a_slope_along_an_equality_is_not_called_converged():
    result = popem.minimize(
        np.sum, popem.Reals(2), equalities=lambda x: x[0] - 2 * x[1] - 1, seed=0
    )
    assert (result.stop, result.success) == ("unbounded", False)


def test_cma_es_finds_an_equality_without_values():
    keywords = {"equalities": ball, "keep_feasible": True, "method": "cma-es", "max_evals": 3000}
    assert all(popem.minimize(bowl, BOX, seed=seed, **keywords).success for seed in range(3))


def test_a_start_gives_the_scale_in_a_box_that_is_only_meant_to_be_safe():
    keywords = {"constraints": ball, "x0": np.full(5, 0.2)}
    assert median_gap(bowl, [(-1e30, 1e30)] * 5, IN_BALL, 60, **keywords) < 1e-8


def test_first_probes_that_show_no_slope_do_not_stall_the_search():
    """In a few runs, the start and its probe lie at one height on either side of the vertex."""
    keywords = {"constraints": lambda x: 7 - x, "max_evals": 30}
    results = (
        popem.minimize(lambda x: (x[0] - 5.67) ** 2, [(-100, 100)], seed=seed, **keywords)
        for seed in range(1000)
    )
    assert max(result.x[0] for result in results) < 7 + 1e-6
