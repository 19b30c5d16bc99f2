"""Ask and tell as laboratories do it: points come back rounded, late or never."""

import numpy as np
import popem
import pytest

BOX = popem.Reals(5, lower=-5, upper=5)
ROUNDINGS = {
    "15 digits": (np.vectorize(lambda x: float(f"{x:.15g}")), 1e-20),
    "10 decimals": (lambda x: x.round(10), 1e-14),
    "float32": (np.float32, 1e-11),
    "float32 as text": (np.vectorize(lambda x: float(str(np.float32(x)))), 1e-11),
    "3 decimals": (lambda x: x.round(3), 0.1),
}


def sphere(x):
    return ((np.asarray(x, float) - 0.3) ** 2).sum(axis=-1)


@pytest.mark.parametrize("size", [1, 6])
@pytest.mark.parametrize("name", ROUNDINGS)
def test_a_rounded_point_stands_for_the_one_asked(name, size, rng):
    rounded, reachable = ROUNDINGS[name]
    for seed in range(5):
        optimizer = popem.Optimizer(BOX, direction="minimize", max_evals=600, seed=seed)
        while not optimizer.result.stop:
            points = rounded(rng.permutation(optimizer.ask(size)))
            optimizer.tell(points, sphere(points))
            assert len(optimizer.pending) == 0
        assert optimizer.result.fun == sphere(optimizer.result.x) < reachable


@pytest.mark.parametrize("method", [None, "cma-es", "ga"])
def test_rounding_may_cross_a_bound(method):
    space = {
        "a": popem.Reals(1, lower=0, upper=0.1),
        "b": popem.Reals(1, lower=1e-7, upper=1, log=True),
    }
    optimizer = popem.Optimizer(space, direction="maximize", method=method, max_evals=900, seed=0)
    while not optimizer.result.stop:
        points = {name: np.float32(column) for name, column in optimizer.ask(3).items()}
        optimizer.tell(points, points["a"] - points["b"])
    assert optimizer.result.x["a"] == pytest.approx(0.1)
    assert optimizer.result.x["a"] <= 0.1
    assert len(optimizer.pending["a"]) == 0
    with pytest.raises(ValueError, match="must lie in the space"):
        optimizer.tell({"a": 0.1001, "b": 0.5}, 0)


@pytest.mark.parametrize("decimals", [2, 3, 4])
@pytest.mark.parametrize("aim", [0.3, 4], ids=["inside", "on the bound"])
@pytest.mark.parametrize("method", [None, "cma-es"])
def test_points_that_crowd_within_the_rounding_are_all_matched(method, aim, decimals, rng):
    space = popem.Reals(3, lower=0, upper=np.pi)
    for seed in range(5):
        keywords = {"method": method, "max_evals": 600, "seed": seed}
        optimizer = popem.Optimizer(space, direction="minimize", **keywords)
        while len(points := rng.permutation(optimizer.ask(8)).round(decimals)):
            optimizer.cancel(points[0])
            optimizer.tell(points[1:], ((points[1:] - aim) ** 2).sum(axis=1))
            assert len(optimizer.pending) == 0
            if len(points) == 1:
                break


def test_another_point_near_a_pending_one_leaves_it_pending():
    optimizer = popem.Optimizer(BOX, direction="minimize", seed=0)
    point = optimizer.ask(1)
    optimizer.tell(np.vstack([point + 1e-5, point.round()]), [1, 2])
    assert np.array_equal(optimizer.pending, point)


@pytest.mark.parametrize("cancels", [False, True])
@pytest.mark.parametrize("size", [1, 10])
@pytest.mark.parametrize(
    ("space", "objective"),
    [
        (popem.Bits(100), lambda x: x.sum(axis=1)),
        (BOX, sphere),
        (popem.Integers(6, lower=-50, upper=50), lambda x: abs(x).sum(axis=1)),
    ],
)
def test_points_that_never_come_back_hold_nothing_up(space, objective, size, cancels, rng):
    for seed in range(3):
        optimizer, lost = popem.Optimizer(space, direction="minimize", max_evals=3000, seed=seed), 0
        while not optimizer.result.stop:
            points = optimizer.ask(size)
            is_lost = rng.random(len(points)) < 0.1
            optimizer.tell(points[~is_lost], objective(points[~is_lost]))
            if cancels:
                optimizer.cancel(points[is_lost])
            lost += 0 if cancels else is_lost.sum()
        assert optimizer.result.fun < 1e-9
        assert (len(optimizer.pending), optimizer.result.nfev) == (lost, 3000 - lost)


def test_a_point_that_is_always_cancelled_is_given_up():
    optimizer, asked = popem.Optimizer(popem.Bits(4), direction="maximize", noisy=False, seed=0), 0
    while not optimizer.result.stop:
        points = optimizer.ask(1)
        asked += len(points)
        optimizer.cancel(points) if points.all() else optimizer.tell(points, points.sum(axis=1))
    result = optimizer.result
    assert (asked, result.nfev, result.fun) == (18, 15, 3)
    assert result.message == "asked for every point of the space"
    assert dict(result.to_dataframe().status.value_counts()) == {"complete": 15, "cancelled": 3}
    assert np.array_equal(result.evaluations.values, result.evaluations.points.sum(axis=1))


@pytest.mark.parametrize("method", [None, "cma-es", "ga"])
def test_pending_points_count_against_the_budget(method):
    optimizer = popem.Optimizer(BOX, direction="minimize", method=method, max_evals=10)
    asked = [optimizer.ask(4) for _ in range(3)]
    assert (list(map(len, asked)), optimizer.result.stop) == ([4, 4, 2], None)
    assert (len(optimizer.ask(4)), optimizer.result.stop) == (0, "max_evals")
    # While results still come in, the loop goes on.
    optimizer.tell(asked[0], sphere(asked[0]))
    assert optimizer.result.stop is None
    optimizer.cancel(asked[1][:3])
    assert len(optimizer.ask(4)) == 3


def test_a_loop_ends_when_the_last_points_of_a_space_never_come_back():
    optimizer = popem.Optimizer(popem.Bits(3), direction="minimize")
    points = optimizer.ask(20)
    optimizer.tell(points[1:], points[1:].sum(axis=1))
    assert (len(optimizer.ask()), optimizer.result.stop) == (0, "exhausted")


def test_only_pending_points_can_be_cancelled():
    optimizer = popem.Optimizer(BOX, direction="minimize")
    points = optimizer.ask(3)
    with pytest.raises(ValueError, match="is not pending, so nothing was cancelled"):
        optimizer.cancel(points[[0, 1, 1]])
    assert np.array_equal(optimizer.pending, points)


@pytest.mark.parametrize("workers", [4, 32])
def test_slow_points_are_seldom_taken_for_lost(workers, rng):
    optimizer, running = popem.Optimizer(popem.Bits(60), direction="minimize", seed=0), []
    weights, now = rng.normal(size=(60, 60)), 0
    for _ in range(3000):
        while len(running) < workers:
            running.append((now + rng.exponential(), optimizer.ask(1)[0]))
        running.sort(key=lambda job: -job[0])
        now, point = running.pop()
        optimizer.tell(point, point @ weights @ point)
    assert len(np.unique(optimizer.result.evaluations.points, axis=0)) > 2990
