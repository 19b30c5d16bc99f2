"""The default on reals and mixed spaces, with objectives that are costly, rough or badly scaled."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import popem
import pytest
import real_families
import real_solvers
from harness import FORMS, Problem, geometric_mean, run
from scipy.optimize import rosen, rosen_der
from scipy.stats import ortho_group

SEEDS = range(5)


def box(n, width=5):
    return popem.Reals(n, lower=-width, upper=width)


def himmelblau(x):
    return (x[0] ** 2 + x[1] - 11) ** 2 + (x[0] + x[1] ** 2 - 7) ** 2


def bowl(n, seed):
    """A rotated quadratic whose curvatures span a factor of 100."""
    centre = np.random.default_rng(seed).uniform(-4, 4, n)
    root = np.geomspace(1, 10, n)[:, None] * ortho_group.rvs(n, random_state=seed)
    return Problem(lambda x: 1 + ((root @ (x - centre)) ** 2).sum(), box(n), 1, scale=1000)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("method", [None, "trust-region"])
def test_a_bowl_takes_a_hundred_evaluations_in_every_form(form, method):
    def solver(*arguments):
        return real_solvers.ours(*arguments, method=method)

    regrets = [run(solver, bowl(5, seed), form, 100, seed).regret for seed in range(9)]
    assert np.median(regrets) < 0.01


def test_slight_noise_leaves_the_default_ahead_of_random_search():
    cases = [(real_families.bbob(function, 1, 5), function) for function in range(1, 25)]
    ours, random = (
        geometric_mean([run(solver, problem, "noisy", 100, seed).regret for problem, seed in cases])
        for solver in (real_solvers.ours, real_solvers.random_search)
    )
    assert ours < random / 20


@pytest.mark.parametrize("form", ["float32", "rounded"])
def test_differences_take_a_step_that_suits_the_precision(form):
    """With this many variables there is no surrogate, and L-BFGS has to do the work."""
    problem = bowl(50, 0)
    assert run(real_solvers.ours, problem, form, 8000, 0).regret < 1


TUNED = {
    "rate": popem.Reals(1, lower=1e-6, upper=1, log=True),
    "decay": popem.Reals(1, lower=1e-6, upper=1, log=True),
    "width": popem.Integers(1, lower=1, upper=1024),
    "unit": popem.Choices(["relu", "tanh", "gelu"]),
}


def tuning_loss(p):
    reals = np.log10(p["rate"] / 1e-2) ** 2 + np.log10(p["decay"] / 1e-4) ** 2
    return reals + np.log2(p["width"] / 300) ** 2 + 2 * (p["unit"] != "gelu")


@pytest.mark.parametrize("method", [None, "bayesian"])
def test_every_variable_is_explored_from_the_start(method):
    results = [
        popem.minimize(tuning_loss, TUNED, method=method, max_evals=30, seed=seed)
        for seed in range(9)
    ]
    for points in (result.evaluations.points for result in results):
        assert len(set(points["width"])) > 6
        assert len(set(points["unit"])) > 1
    # The best of 30 random points has a median of about 2.4.
    assert np.median([result.fun for result in results]) < 1


def test_points_that_are_out_together_differ_and_still_learn():
    def best(seed):
        search = popem.Optimizer(TUNED, direction="minimize", seed=seed)
        out = [search.ask() for _ in range(8)]
        for _ in range(72):
            points = out.pop(0)
            search.tell(points, [tuning_loss({key: row[0] for key, row in points.items()})])
            out.append(search.ask())
        return search.result.fun

    assert np.median([best(seed) for seed in SEEDS]) < 0.3


def test_differential_evolution_solves_rastrigin_among_options():
    space = {"x": box(4), "option": popem.Choices(sizes=[5] * 4)}

    def loss(p):
        z = p["x"] - 1.3
        return z @ z + 10 * (1 - np.cos(2 * np.pi * z)).sum() + (p["option"] != [3, 0, 4, 1]).sum()

    runs = [popem.minimize(loss, space, method="de", max_evals=12_000, seed=s) for s in SEEDS]
    assert np.median([result.fun for result in runs]) < 1e-6


@pytest.mark.parametrize(
    "name", ["cooling", "charging", "rosen in 10000", "rosen in 1e+06", "rosen in 1e+09"]
)
def test_converged_is_said_of_the_right_answer(name):
    problem = real_families.unlimited()[name]
    for seed in range(3):
        result = popem.minimize(problem.loss, problem.space, x0=problem.x0, seed=seed)
        assert result.stop == "converged"
        assert result.fun <= 1e-6 * problem.scale


@pytest.mark.parametrize(
    "objective", [lambda x: x[0], lambda x: -x @ x, lambda x: -np.exp(min(x[0], 700)) * 1e300]
)
@pytest.mark.parametrize("max_evals", [None, 10**6])
@pytest.mark.filterwarnings("ignore:overflow")
def test_a_problem_that_looks_unbounded_says_so(objective, max_evals):
    result = popem.minimize(objective, popem.Reals(2), max_evals=max_evals, seed=0)
    assert (result.stop, result.success) == ("unbounded", False)
    assert "looks unbounded" in result.message
    assert result.nfev < 5000


def test_a_gradient_does_not_hide_that_a_problem_is_unbounded():
    keywords = {"gradient": np.ones_like, "max_evals": 1000}
    assert popem.minimize(np.sum, popem.Reals(3), **keywords).stop == "unbounded"


@pytest.mark.parametrize("size", [1e-30, 1e-60])
def test_a_start_on_a_far_too_small_scale_is_left(size):
    result = popem.minimize(lambda x: ((x - 1) ** 2).sum(), popem.Reals(2), x0=[size] * 2, seed=0)
    assert (result.stop, result.fun) == ("converged", pytest.approx(0, abs=1e-12))


def test_an_over_wide_box_costs_little():
    finals = [popem.minimize(rosen, box(4, 1e12), max_evals=2000, seed=s).fun for s in range(9)]
    assert np.median(finals) < 1e-6


@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_the_trust_region_does_not_mind_the_size_of_values(factor):
    keywords = {"method": "trust-region", "max_evals": 100, "seed": 0}
    result = popem.minimize(lambda x: factor * ((x - 1) ** 2).sum(), box(3), **keywords)
    assert result.x == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize(
    "objective", [lambda x: (x[0] - 3) ** 2, lambda x: 1 / (1 + x @ x), lambda x: abs(x[0] - 1e15)]
)
def test_a_far_or_idle_variable_does_not_look_unbounded(objective):
    result = popem.minimize(objective, popem.Reals(2), seed=0)
    assert (result.stop, result.success) == ("converged", True)
    assert result.fun < 1e-6


@pytest.mark.parametrize(("n", "budget"), [(100, 100), (10_000, 5000)])
def test_a_budget_below_the_number_of_variables_gains(n, budget):
    def final(method):
        keywords = {"x0": np.ones(n), "max_evals": budget, "method": method, "seed": 0}
        return popem.minimize(lambda x: x @ x, popem.Reals(n), **keywords).fun

    rivals = ["cma-es", "one-plus-one"] if n == 100 else ["cma-es"]
    assert final(None) < min(0.8 * n, *map(final, rivals))


def test_a_plateau_is_searched_as_widely_as_by_random_points():
    radius = (0.035 / (np.pi**2 / 2)) ** 0.25

    def is_found(seed):
        centre = np.random.default_rng(seed).uniform(radius, 1 - radius, 4)
        space = popem.Reals(4, lower=0, upper=1)

        def loss(x):
            return min(np.linalg.norm(x - centre) - radius, 0)

        return popem.minimize(loss, space, max_evals=100, seed=seed).fun < 0

    # A random point lies in the ball with a chance of 3.5%, and one of 100 with 97%.
    assert np.mean([is_found(seed) for seed in range(100)]) >= 0.9


def test_the_users_gradient_is_used_in_either_direction_and_on_a_log_scale():
    keywords = {"x0": np.zeros(30), "max_evals": 1000, "seed": 0}
    assert popem.minimize(rosen, popem.Reals(30), gradient=rosen_der, **keywords).fun < 1e-12
    assert popem.minimize(rosen, popem.Reals(30), **keywords).fun > 1
    space, goal = popem.Reals(20, lower=1e-9, upper=1e9, log=True), np.geomspace(1e-6, 1e6, 20)
    found = popem.maximize(
        lambda x: -(np.log(x / goal) ** 2).sum(),
        space,
        gradient=lambda x: -2 * np.log(x / goal) / x,
        max_evals=12,
        seed=0,
    )
    assert found.x == pytest.approx(goal, rel=1e-6)


def test_a_run_goes_on_after_its_gradient_has_raised(tmp_path):
    calls = iter(range(10**6))

    def failing(x):
        if next(calls) == 4:
            raise ZeroDivisionError
        return rosen_der(x)

    keywords = {"gradient": failing, "batch_size": 5, "checkpoint": tmp_path / "run", "seed": 0}
    with pytest.raises(ZeroDivisionError):
        popem.minimize(rosen, box(2), max_evals=2000, **keywords)
    result = popem.minimize(rosen, box(2), max_evals=2000, **keywords)
    assert (result.nfev, result.fun) == (2000, pytest.approx(0, abs=1e-12))


def test_a_short_run_reports_each_evaluation():
    seen = []
    popem.minimize(rosen, box(3), max_evals=30, callback=lambda result: seen.append(result.nfev))
    assert seen == list(range(1, 31))
    assert popem.minimize(rosen, box(3), max_generations=3).nfev == 48


def test_workers_get_batches_that_build_on_each_other():
    problem = bowl(6, 0)
    with ThreadPoolExecutor(32) as executor:
        result = popem.minimize(problem.loss, box(6), executor=executor, max_evals=256, seed=0)
    assert result.batch_size == 32
    assert result.fun < 1 + 1e-6


@pytest.mark.parametrize("seed", range(3))
def test_four_optima_in_a_vast_box_or_under_jitter(seed):
    rng = np.random.default_rng(seed)
    for objective, width in (himmelblau, 1e6), (lambda x: himmelblau(x) + 1e-6 * rng.normal(), 6):
        found = popem.find_optima(objective, box(2, width), direction="minimize", seed=seed)
        assert [himmelblau(x) for x in found.x] == pytest.approx([0] * 4, abs=1e-4)
        assert len(np.unique(found.x.round(1), axis=0)) == 4


def test_a_list_of_optima_that_is_cut_says_so():
    def message(most):
        keywords = {"direction": "minimize", "max_optima": most, "seed": 0}
        return popem.find_optima(himmelblau, box(2, 6), **keywords).message

    assert "max_optima=2" in message(2)
    assert "max_optima" not in message(5)


def test_the_mean_of_cma_es_can_start_another_run():
    space = popem.Reals(3, lower=0.1, upper=0.7)
    mean = popem.minimize(np.sum, space, method="cma-es", seed=0).model.mean
    assert popem.minimize(np.sum, space, x0=mean, max_evals=1).fun == pytest.approx(0.3)
