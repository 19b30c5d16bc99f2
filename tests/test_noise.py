"""The default finds out for itself whether the objective is noisy."""

import numpy as np
import popem
import pytest

GRID = {"level": popem.Integers(1, lower=1, upper=12), "kind": popem.Choices(["a", "b", "c"])}
BOX = popem.Reals(5, lower=-5, upper=5)


def on_grid(p):
    return 0.05 * (abs(p["level"] - 9) + (p["kind"] != "b"))


def sphere(x):
    return ((x - 1.5) ** 2).sum()


def zeros(x):
    return (x != np.arange(len(x)) % 2).sum()


def with_noise(truth, sigma, seed):
    rng = np.random.default_rng(seed)
    return lambda x: truth(x) + sigma * rng.normal()


def runs(truth, space, sigma, budget, seeds, **keywords):
    return [
        popem.minimize(with_noise(truth, sigma, s), space, max_evals=budget, seed=s, **keywords)
        for s in range(seeds)
    ]


@pytest.mark.parametrize(
    ("truth", "space", "sigma", "budget", "slack"),
    [
        (on_grid, GRID, 0.3, 1000, 0.04),
        (zeros, popem.Bits(30), 1, 3000, 0.3),
        (sphere, BOX, 0.1, 300, 0.01),
        (sphere, BOX, 3, 3000, 0.1),
    ],
)
def test_noise_is_noticed_and_the_value_is_honest(truth, space, sigma, budget, slack):
    found, declared = (runs(truth, space, sigma, budget, 40, noisy=n) for n in (None, True))
    regret, reference = (np.mean([truth(each.x) for each in both]) for both in (found, declared))
    assert regret < 1.3 * reference + slack
    assert regret < 0.6 * sigma
    errors = np.array([(each.fun - truth(each.x)) / each.fun_error for each in found])
    assert abs(errors.mean()) < 0.6
    assert 0.6 < errors.std() < 1.6
    assert all(each.nfev == budget and "noisy" in each.message for each in found)


def test_a_budget_that_just_covers_the_space_evaluates_all_of_it():
    points = popem.minimize(zeros, popem.Bits(7), max_evals=128).evaluations.points
    assert len(np.unique(points, axis=0)) == 128


def test_noisy_false_trusts_every_value():
    (result,) = runs(on_grid, GRID, 0.3, 1000, 1, noisy=False)
    assert (result.stop, result.nfev, result.fun_error) == ("exhausted", 36, 0)


def test_an_exact_objective_pays_for_few_repeats_and_keeps_its_best_value():
    result = popem.minimize(sphere, BOX, max_evals=3000, seed=0)
    assert result.to_dataframe().purpose.value_counts().to_dict() == {"search": 2997, "repeat": 3}
    assert (result.fun, result.fun_error) == (result.evaluations.values.min(), 0)
    result = popem.minimize(on_grid, GRID, seed=0)
    assert (result.stop, result.nfev, result.fun) == ("exhausted", 38, 0)


def test_noise_that_vanishes_at_the_optimum_costs_no_precision():
    def regret(seed):
        rng = np.random.default_rng(seed)
        keywords = {"max_evals": 300, "seed": seed}
        return sphere(popem.minimize(lambda x: sphere(x) * rng.normal(1, 0.001), BOX, **keywords).x)

    regrets = [regret(seed) for seed in range(15)]
    assert np.median(regrets) < 1e-11
    assert max(regrets) < 1e-7


def test_the_answer_is_not_the_midpoint_of_two_equal_basins():
    def two_wells(x):
        return ((x[0] ** 2 - 4) ** 2 + x[1] ** 2) / 4

    for result in runs(two_wells, popem.Reals(2, lower=-5, upper=5), 0.05, 600, 10):
        assert two_wells(result.x) < 0.2


def test_a_lucky_value_does_not_reach_a_target():
    results = runs(sphere, BOX, 1, 400, 30, target=-1)
    assert all(result.fun_error > 0 for result in results)
    assert np.mean([result.stop == "max_evals" and not result.success for result in results]) > 0.9


def test_a_small_noisy_space_is_not_called_exhausted():
    results = runs(sphere, popem.Integers(2, lower=0, upper=3), 1, 300, 40)
    assert {result.stop for result in results} == {"max_evals"}


def test_an_optimizer_recommends_a_trial_and_keeps_its_setting(tmp_path):
    regrets = []
    for seed in range(9):
        search = popem.Optimizer(BOX, direction="minimize", seed=seed)
        objective = with_noise(sphere, 0.1, seed)
        for _ in range(400):
            search.tell(points := search.ask(), [objective(points[0])])
        result = search.result
        assert result.success
        assert 0.01 < result.fun_error < 0.5
        assert (result.evaluations.points == result.x).all(axis=1).any()
        regrets.append(sphere(result.x))
    assert np.median(regrets) < 0.06
    search.save(tmp_path / "run")
    assert popem.Optimizer.load(tmp_path / "run").result.fun == result.fun


@pytest.mark.parametrize(("truth", "space"), [(sphere, BOX), (on_grid, GRID)])
@pytest.mark.filterwarnings("ignore:.*another version")
def test_a_finished_noisy_run_opens_with_its_answer(truth, space, tmp_path, monkeypatch):
    def answer():
        (result,) = runs(truth, space, 0.3, 500, 1, checkpoint=tmp_path / "run")
        return result.fun, result.fun_error, result.nfev, truth(result.x)

    first = answer()
    assert answer() == first
    monkeypatch.setattr(popem._core, "SNAPSHOT_TAG", "of a later release")
    assert answer() == first
