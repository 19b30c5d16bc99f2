"""Discrete and mixed spaces, constraints and noise, over every method that serves each."""

import itertools
import pickle

import numpy as np
import popem
import pytest
from conftest import assert_frequencies, served
from everyday_problems import CONSTRAINED
from popem import models, problems

OPTIONS = ["a", None, (1, 2), 3.5]
MIXED = {
    "rate": popem.Reals(1, lower=1e-6, upper=1, log=True),
    "layers": popem.Integers(2, lower=1, upper=[100, 9]),
    "kind": popem.Choices(["relu", "tanh", "elu"]),
    "inner": {
        "mask": popem.Subset(5, max_size=2),
        "flag": popem.Bits(1),
        "order": popem.Permutation(4),
    },
}


def mixed_loss(point):
    assert [type(value) for value in point.values()] == [float, np.ndarray, str, dict]
    mask, flag, order = point["inner"].values()
    assert (mask.dtype, type(flag), sorted(order)) == (bool, int, [0, 1, 2, 3])
    assert 1 <= mask.sum() <= 2
    whole = np.abs(point["layers"] - [37, 9]).sum() + (point["kind"] != "tanh") + flag
    return (
        np.log10(point["rate"] * 1e3) ** 2
        + whole
        + 7
        - mask @ range(5)
        + (order != [2, 0, 3, 1]).sum()
    )


#: Each space with a loss whose minimum is 0.
SPACES = {
    "subset": (popem.Subset(30, min_size=2, max_size=3), lambda x: 84 - np.arange(30)[x].sum()),
    "choices": (
        popem.Choices(OPTIONS, 8),
        lambda x: sum(a != b for a, b in zip(x, OPTIONS * 2, strict=True)),
    ),
    "sizes": (popem.Choices(sizes=[3, 5, 1, 7, 6, 6]), lambda x: (x != [2, 0, 0, 4, 5, 1]).sum()),
    "integers": (
        popem.Integers(4, lower=-20, upper=[20, 20, 20, -20]),
        lambda x: ((x - [20, -3, 7, -20]) ** 2).sum(),
    ),
    "permutation": (popem.Permutation(9), lambda x: np.abs(x - [3, 1, 4, 0, 5, 8, 2, 6, 7]).sum()),
    "mixed": (MIXED, mixed_loss),
    "dict of reals": (
        {"a": popem.Reals(1), "b": popem.Reals(2)},
        lambda x: x["a"] ** 2 + x["b"] @ x["b"],
    ),
}
CASES = [(name, method) for name, (space, _) in SPACES.items() for method in served(space)]


@pytest.mark.parametrize(("name", "method"), CASES)
def test_every_point_lies_in_the_space_and_the_optimum_is_found(name, method):
    space, loss = SPACES[name]
    result = popem.minimize(loss, space, method=method, max_evals=30_000, target=1e-4, seed=0)
    assert result.fun == loss(result.x) <= 1e-4
    again = popem.Optimizer(space, direction="minimize", method=method, x0=result.x, seed=0)
    # Telling checks that each point lies in the space.
    again.tell(*result.evaluations)
    assert again.result.fun == loss(again.result.x) == result.fun
    asked = again.ask(5)
    again.tell(asked, np.ones(5))
    assert again.result.nfev == result.nfev + 5


def test_a_batch_of_a_dict_is_a_dict_of_arrays():
    batch = popem.Optimizer(MIXED, direction="minimize").ask(7)
    assert [batch[key].shape for key in ("rate", "layers", "kind")] == [(7,), (7, 2), (7,)]
    assert batch["inner"]["order"].shape == (7, 4)


@pytest.mark.parametrize("method", [None, "umda", "mixture", "ga", "hill-climbing", "annealing"])
def test_thirty_of_three_thousand_from_the_first_generation(method):
    result = popem.maximize(
        np.sum, popem.Subset(3000, max_size=30), method=method, max_evals=500, seed=0
    )
    assert 1 <= result.evaluations.values.min() <= result.fun <= 30


@pytest.mark.parametrize(
    ("space", "size"),
    [
        (popem.Subset(6, min_size=2, max_size=3), 35),
        (popem.Permutation(5), 120),
        (popem.Integers(2, lower=-1, upper=10), 144),
        ({"a": popem.Bits(2), "b": popem.Choices(["x", "y", "z"])}, 12),
    ],
)
def test_the_default_exhausts_a_small_space(space, size, rng):
    result = popem.maximize(lambda x: rng.random(), space, max_evals=1000, noisy=False)
    assert (result.stop, result.nfev) == ("exhausted", size)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: popem.minimize(np.sum, popem.Permutation(5), method="umda"),
            "'cross-entropy', 'ga', 'hill-climbing', 'annealing'",
        ),
        (lambda: popem.minimize(np.sum, popem.Permutation(3), x0=[0, 1, 1]), "each of 0 to 2 once"),
        (lambda: popem.minimize(np.sum, popem.Subset(3), x0=[0, 0, 0]), "has 0 items"),
        (lambda: popem.minimize(len, popem.Choices(["a"]), x0=["b"]), "must be among"),
        (lambda: popem.minimize(len, MIXED, x0={"rate": 1}), "with the keys"),
        (lambda: popem.Integers(1, lower=0.5, upper=3), "whole bounds"),
        (lambda: popem.Subset(5, min_size=3, max_size=2), "max_size must be at least 3"),
        (
            lambda: popem.minimize(np.sum, popem.Reals(1), constraints={"type": "ineq"}),
            "a function as 'fun'",
        ),
        (
            lambda: popem.minimize(np.sum, popem.Reals(1), constraints=lambda x: x[0] > 1),
            "not a bool",
        ),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize(
    "model",
    [
        models.Categorical(),
        models.CategoricalMixture(3),
        models.CategoricalTree(),
        models.Ordering(),
    ],
    ids=repr,
)
def test_samples_of_discrete_models_follow_log_prob(model, rng):
    is_ordering = isinstance(model, models.Ordering)
    points = np.array(
        list(itertools.permutations(range(4)) if is_ordering else np.ndindex(2, 4, 3))
    )
    fitted = model.fit(points, rng.random(len(points)) ** 3)
    probabilities = np.exp(fitted.log_prob(points))
    assert probabilities.sum() == pytest.approx(1)
    assert_frequencies(
        np.unique(np.vstack([points, fitted.sample(50_000, seed=0)]), axis=0, return_counts=True)[1]
        - 1,
        probabilities,
    )


def test_on_two_options_the_categorical_tree_is_the_tree_of_bits(rng):
    points = (rng.normal(size=(300, 3)) @ rng.normal(size=(3, 7)) > 0).astype(int)
    assert models.CategoricalTree().fit(points).log_prob(points) == pytest.approx(
        models.Tree().fit(points).log_prob(points)
    )


def test_a_tour_of_points_on_a_circle_follows_the_circle(rng):
    angles = rng.permutation(30) * 2 * np.pi / 30
    problem = problems.TSP(np.column_stack([np.cos(angles), np.sin(angles)]))
    result = popem.minimize(problem, max_evals=200_000, seed=0)
    assert (
        result.fun
        == problems.TSP(problem.distances)(result.x)
        == pytest.approx(60 * np.sin(np.pi / 30))
    )


@pytest.mark.parametrize("name", CONSTRAINED)
def test_the_classic_constrained_optima(name):
    objective, limits, space, optimum = CONSTRAINED[name]
    result = popem.minimize(
        objective,
        space,
        constraints=limits,
        max_evals=1000,
        target=optimum + 1e-4 * abs(optimum),
        seed=0,
    )
    assert result.fun == pytest.approx(optimum, rel=1e-4)
    assert max(limits(result.x)) <= 0


@pytest.mark.parametrize(
    ("space", "method"),
    [
        (space, name)
        for space in (popem.Bits(12), popem.Reals(3, lower=0, upper=2))
        for name in served(space)
    ],
)
def test_the_best_feasible_point_is_returned_or_success_is_false(space, method):
    keywords = {"method": method, "vectorized": True, "max_evals": 5000, "seed": 0}
    result = popem.maximize(
        lambda x: x.sum(axis=1), space, constraints=lambda x: x.sum(axis=1) - 2, **keywords
    )
    assert 1.99 < result.fun <= 2
    hopeless = popem.maximize(
        lambda x: x.sum(axis=1), space, constraints=[lambda x: x + 1], **keywords
    )
    assert not hopeless.success
    assert "no feasible point" in hopeless.message


def test_constraints_apply_to_built_in_problems_and_to_tell():
    assert popem.maximize(problems.OneMax(40), constraints=lambda x: x.sum() - 9, seed=0).fun == 9
    optimizer = popem.Optimizer(popem.Reals(1), direction="maximize", constraints=lambda x: x - 1)
    optimizer.tell([[0.5], [2.0]], [0.5, 2.0])
    assert optimizer.result.fun == 0.5


@pytest.mark.parametrize("method", [None, "ga", "hill-climbing", "annealing", "cross-entropy"])
@pytest.mark.parametrize("space", [popem.Bits(20), popem.Reals(3, lower=-1, upper=1)], ids=repr)
def test_under_noise_the_estimate_is_unbiased(method, space, rng):
    def truth(x):
        return -(x**2).sum(axis=-1)

    def noisy(x):
        sizes.append(len(x))
        return truth(x) + rng.normal(size=len(x))

    scores, values = [], []
    for seed in range(40):
        sizes = []
        result = popem.maximize(
            noisy, space, method=method, noisy=True, vectorized=True, max_evals=1500, seed=seed
        )
        assert result.nfev == sum(sizes) == len(result.evaluations.values) == 1500
        scores.append((result.fun - truth(result.x)) / result.fun_error)
        values.append(truth(result.x))
    assert abs(np.mean(scores)) < 5 / 40**0.5
    assert method or np.median(values) > -0.1


@pytest.mark.parametrize("name", SPACES)
def test_noise_works_on_every_space_and_a_lucky_value_meets_no_target(name, rng):
    space, loss = SPACES[name]
    result = popem.minimize(
        lambda x: loss(x) + rng.normal() / 3, space, noisy=True, target=-0.6, max_evals=6000, seed=0
    )
    assert (result.stop, result.success) == ("max_evals", False)
    assert loss(result.x) < result.evaluations.values[:20].mean() / 3


@pytest.mark.parametrize("batch_size", [1, 7])
def test_the_default_pays_once_for_each_whole_number_point(batch_size):
    keywords = {"max_evals": 1000, "batch_size": batch_size, "noisy": False, "seed": 0}
    line = popem.minimize(
        lambda x: abs(x[0] - 70), popem.Integers(1, lower=0, upper=200), **keywords
    )
    assert (line.stop, line.nfev, line.fun) == ("exhausted", 201, 0)
    cube = popem.minimize(lambda x: x @ x, popem.Integers(3, lower=-90, upper=200), **keywords)
    assert len(np.unique(cube.evaluations.points, axis=0)) == cube.nfev == 1000


def test_the_closing_evaluations_of_a_noisy_run_are_counted_kept_and_resumed(tmp_path):
    calls = []

    def flaky(x):
        calls.append(None)
        if len(calls) == 1990:
            raise KeyboardInterrupt
        if len(calls) % 10 == 3:
            raise OSError
        return x.sum()

    keywords = {"noisy": True, "on_error": "skip", "max_evals": 2000, "seed": 0}
    whole = popem.maximize(flaky, popem.Bits(20), **keywords | {"max_evals": 1000})
    assert (whole.nfev, whole.nfail) == (1000, 100)

    calls.clear()
    with pytest.raises(KeyboardInterrupt) as caught:
        popem.maximize(flaky, popem.Bits(20), checkpoint=tmp_path / "run", **keywords)
    kept = caught.value.popem_result.nfev
    assert kept == 1989
    for _ in range(2):
        resumed = popem.maximize(flaky, popem.Bits(20), checkpoint=tmp_path / "run", **keywords)
        assert (resumed.nfev, len(calls)) == (2000, 1990 + 2000 - kept)


def test_a_resumed_noisy_run_gives_each_point_its_own_values(tmp_path):
    keywords = {"method": "cma-es", "noisy": True, "max_generations": 5, "seed": 0}
    for budget in 2000, 1000:
        result = popem.minimize(
            np.sum, popem.Reals(3), max_evals=budget, checkpoint=tmp_path / "run", **keywords
        )
        assert result.fun == pytest.approx(result.x.sum())
        assert result.evaluations.values == pytest.approx(result.evaluations.points.sum(axis=1))


def test_asking_for_a_whole_space_of_integers_takes_little_memory():
    search = popem.Optimizer(popem.Integers(2, lower=0, upper=50), direction="minimize", seed=2)
    assert len(np.unique(search.ask(3000), axis=0)) == 51**2
    assert len(pickle.dumps(search)) < 5e6


def test_a_data_frame_can_be_told():
    import pandas as pd

    space = {"rate": popem.Reals(1, lower=0, upper=1), "kind": popem.Choices(["u", "v"])}
    search = popem.Optimizer(space, direction="minimize", seed=0)
    table = pd.DataFrame(search.ask(5))
    search.tell(table, table["rate"])
    assert (len(search.pending["rate"]), search.result.fun) == (0, table["rate"].min())
