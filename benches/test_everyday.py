"""Feature selection, mixed spaces, colouring, tours and noise, beside their peers.

The figures come from problems and seeds that tuning did not use.
"""

import time

import numpy as np
import popem
import pytest
from everyday_problems import HELD_OUT, MIXED_SPACE, mixed
from popem import problems

SEEDS = range(100, 105)
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("name", ["wine", "breast_cancer", "diabetes"])
def test_feature_selection(target, name):
    from popem.sklearn import FeatureSelector
    from sklearn import datasets, feature_selection, model_selection, neighbors, preprocessing

    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    X, n, rows = preprocessing.scale(X), X.shape[1], []
    model = (
        neighbors.KNeighborsRegressor() if name == "diabetes" else neighbors.KNeighborsClassifier()
    )
    subsets = sum(n - chosen for chosen in range(n // 2))
    for seed in SEEDS:
        train, test, y_train, y_test = model_selection.train_test_split(X, y, random_state=seed)
        ours = FeatureSelector(model, max_evals=subsets // 2, random_state=seed)
        masks = [
            each.fit(train, y_train).get_support()
            for each in (ours, feature_selection.SequentialFeatureSelector(model))
        ]
        rows.append(
            [
                [
                    model_selection.cross_val_score(model, train[:, mask], y_train).mean(),
                    model.fit(train[:, mask], y_train).score(test[:, mask], y_test),
                ]
                for mask in masks
            ]
        )
    (mine, mine_held), (peer, peer_held) = np.median(rows, axis=0)
    target(
        f"Feature selection, {name}, half the fits: cross-validated score",
        round(mine, 3),
        ">=",
        round(peer, 3),
        f"held out {mine_held:.3f} against {peer_held:.3f}",
    )


def by_popem(loss, budget, seed):
    popem.minimize(lambda point: loss(**point), MIXED_SPACE, max_evals=budget, seed=seed)


def by_catcma(loss, budget, seed):
    from cmaes import CatCMAwM

    search = CatCMAwM(
        x_space=[[-3, 3]] * 5, z_space=[list(range(-10, 11))] * 5, c_space=[5] * 5, seed=seed
    )
    for _ in range(budget // search.population_size):
        asked = [search.ask() for _ in range(search.population_size)]
        search.tell([(one, loss(one.x, one.z, one.c.argmax(axis=1))) for one in asked])


def by_nevergrad(loss, budget, seed):
    import nevergrad as ng

    # Its metamodel calls float on an array of one element, which NumPy 2.4 refuses.
    ng.optimization.metamodel.float = lambda value: np.asarray(value, np.float64).item()
    space = ng.p.Instrumentation(
        x=ng.p.Array(shape=(5,), lower=-3, upper=3),
        z=ng.p.Array(shape=(5,), lower=-10, upper=10).set_integer_casting(),
        c=ng.p.Choice(range(5), repetitions=5),
    )
    space.random_state.seed(seed)
    ng.optimizers.NGOpt(space, budget).minimize(lambda x, z, c: loss(x, z, np.array(c)))


def mixed_run(solve, name, seed, budget=2000):
    """The best value, and the time an evaluation outside the objective."""
    loss, values, inside = mixed(name, seed), [], []

    def timed(*parts, **named):
        started = time.perf_counter()
        values.append(loss(*parts, **named))
        inside.append(time.perf_counter() - started)
        return values[-1]

    started = time.perf_counter()
    solve(timed, budget, seed)
    return min(values), (time.perf_counter() - started - sum(inside)) / len(values)


def test_mixed_problems(target):
    solvers = by_popem, by_catcma, by_nevergrad
    medians = np.median(
        [
            [[mixed_run(solve, name, seed) for seed in SEEDS] for name in HELD_OUT]
            for solve in solvers
        ],
        axis=2,
    )
    for name, values, overheads in zip(
        ["CatCMA", "nevergrad"], medians[1:, :, 0], medians[1:, :, 1], strict=True
    ):
        detail = ", ".join(
            f"{problem} {a:.1e} against {b:.1e}"
            for problem, a, b in zip(HELD_OUT, medians[0, :, 0], values, strict=True)
        )
        target(
            f"Mixed problems, 2,000 evaluations: wins of five over {name}",
            np.sum(medians[0, :, 0] < values),
            ">=",
            4,
            detail,
        )
        target(
            f"Mixed problems: x less overhead than {name}",
            overheads.mean() / medians[0, :, 1].mean(),
            ">=",
            10,
        )


def against_mlrose(target, label, make, budget):
    """`make(seed)` gives popem's objective and space, and mlrose's own problem."""
    import mlrose_ky as mlrose

    peers = {
        "hill climbing": lambda problem, seed: mlrose.random_hill_climb(
            problem, budget, budget, random_state=seed
        ),
        "annealing": lambda problem, seed: mlrose.simulated_annealing(
            problem, mlrose.GeomDecay(1, 0.01 ** (1 / budget)), budget, budget, random_state=seed
        ),
        "GA": lambda problem, seed: mlrose.genetic_alg(
            problem, max_attempts=budget, max_iters=budget // 200, random_state=seed
        ),
    }
    runs = {name: [] for name in ["popem", *peers]}
    for seed in range(100, 111):
        for name, values in runs.items():
            objective, space, problem = make(seed)
            started = time.perf_counter()
            value = (
                peers[name](problem, seed)[1]
                if name in peers
                else popem.minimize(objective, space, max_evals=budget, seed=seed, threads=1).fun
            )
            values.append((abs(value), time.perf_counter() - started))
    medians = {name: np.median(values, axis=0) for name, values in runs.items()}
    (value, seconds), best = medians.pop("popem"), min(medians, key=lambda name: medians[name][0])
    target(
        f"{label}, {budget:,} evaluations: against mlrose-ky's best, {best}",
        value,
        "<",
        round(medians[best][0], 2),
    )
    target(f"{label}: x sooner than that", medians[best][1] / seconds, ">=", 20)


def test_colouring(target):
    import mlrose_ky as mlrose

    def make(seed):
        rng = np.random.default_rng(seed)
        planted, pairs = (
            rng.integers(4, size=200),
            np.unique(np.sort(rng.integers(200, size=(1000, 2))), axis=0),
        )
        a, b = pairs[planted[pairs[:, 0]] != planted[pairs[:, 1]]].T.copy()
        edges = list(zip(a.tolist(), b.tolist(), strict=True))
        problem = mlrose.DiscreteOpt(200, mlrose.MaxKColor(edges), maximize=False, max_val=4)
        return (lambda x: np.count_nonzero(x[a] == x[b])), popem.Choices(sizes=[4] * 200), problem

    against_mlrose(target, "Colouring, 200 vertices: conflicts", make, 30_000)


def test_tour(target):
    import mlrose_ky as mlrose

    def make(seed):
        cities = np.random.default_rng(seed).random((100, 2))
        return problems.TSP(cities), None, mlrose.TSPOpt(100, coords=list(map(tuple, cities)))

    against_mlrose(target, "TSP, 100 cities: length", make, 30_000)


@pytest.mark.parametrize("name", ["OneMax", "sphere"])
def test_noise(target, name):
    import nevergrad as ng

    rng, budget, is_bits = np.random.default_rng(0), 5000, name == "OneMax"
    goal = rng.integers(2, size=100) if is_bits else rng.uniform(-3, 3, 10)

    def truth(x):
        return float(((np.asarray(x) - goal) ** 2).sum())

    def noisy(x):
        return truth(x) + rng.normal()

    def peer(kind, seed):
        space = (
            ng.p.TransitionChoice(range(2), repetitions=100)
            if is_bits
            else ng.p.Array(shape=(10,), lower=-5, upper=5)
        )
        space.random_state.seed(seed)
        return truth(ng.optimizers.registry[kind](space, budget).minimize(noisy).value)

    space = popem.Bits(100) if is_bits else popem.Reals(10, lower=-5, upper=5)
    runs = [
        popem.minimize(noisy, space, noisy=True, max_evals=budget, seed=seed)
        for seed in range(100, 200)
    ]
    kinds = (
        ["NoisyDiscreteOnePlusOne", "OptimisticDiscreteOnePlusOne", "cGA"]
        if is_bits
        else ["TBPSA", "OptimisticNoisyOnePlusOne", "NoisyDE", "SPSA"]
    )
    peers = {kind: np.median([peer(kind, seed) for seed in SEEDS[:3]]) for kind in kinds}
    best = min(peers, key=peers.get)
    target(
        f"Noisy {name}, {budget:,} evaluations: true loss, against nevergrad's best, {best}",
        np.median([truth(run.x) for run in runs]),
        "<=",
        round(peers[best], 3),
    )
    errors = np.array([run.fun - truth(run.x) for run in runs])
    target(
        f"Noisy {name}: bias of `fun`, in standard errors",
        abs(errors.mean()) / errors.std() * 10,
        "<=",
        3,
    )
