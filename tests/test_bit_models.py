"""Models of bits, against enumeration, closed forms and the NumPy baselines."""

import numpy as np
import popem
import pytest
from conftest import all_bits, assert_frequencies
from popem import baselines, methods, models, problems, weights
from scipy.sparse.csgraph import minimum_spanning_tree

POINTS = all_bits(6)
MODELS = [
    models.Bernoulli(),
    models.BernoulliMixture(3),
    models.BernoulliMixture(11),
    models.Kernel(0.1),
    models.Chain(),
    models.Tree(),
    models.BayesianNetwork(),
]


def codes(points):
    return points @ 2 ** np.arange(points.shape[1])[::-1]


def skewed_points(rng, count=3000):
    probabilities = rng.dirichlet(np.full(len(POINTS), 0.2))
    return POINTS[rng.choice(len(POINTS), count, p=probabilities)]


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_samples_follow_log_prob(model, is_weighted, rng):
    fitted = model.fit(skewed_points(rng), rng.random(3000) if is_weighted else None)
    probabilities = np.exp(fitted.log_prob(POINTS))
    assert probabilities.sum() == pytest.approx(1, abs=1e-12)
    samples = fitted.sample(100_000, seed=1)
    assert_frequencies(np.bincount(codes(samples), minlength=64), probabilities)
    assert np.array_equal(samples, fitted.sample(100_000, seed=1))
    assert model._space() is None, "fitting changed the model"


@pytest.mark.parametrize("model", MODELS[:2] + MODELS[3:6], ids=repr)
def test_a_weight_counts_like_repetition(model, rng):
    counts = rng.integers(4, size=len(POINTS))
    weighted, repeated = model.fit(POINTS, counts), model.fit(POINTS.repeat(counts, axis=0))
    assert weighted.log_prob(POINTS) == pytest.approx(repeated.log_prob(POINTS), abs=1e-8)


@pytest.mark.parametrize(
    "model", [models.Bernoulli(), models.BernoulliMixture(4), models.Tree()], ids=repr
)
@pytest.mark.parametrize("seed", range(5))
def test_exact_em_never_lowers_the_expected_value(model, seed):
    values = np.random.default_rng(seed).random(len(POINTS)) ** 3
    model, expected = model.fit(POINTS, values), []
    for _ in range(60):
        shares = np.exp(model.log_prob(POINTS)) * values
        expected.append(np.log(shares.sum()))
        model = model.fit(POINTS, shares)
    assert np.diff(expected).min() > -1e-10
    assert expected[-1] > expected[0] + 0.1


def test_bernoulli_fits_the_weighted_mean(rng):
    points, shares = rng.integers(2, size=(300, 150)), rng.random(300)
    mean = np.average(points, axis=0, weights=shares)
    assert models.Bernoulli().fit(points, shares).probabilities == pytest.approx(mean)
    partly = models.Bernoulli().fit(points, shares, learning_rate=0.25)
    assert partly.probabilities == pytest.approx(0.375 + mean / 4)


def test_a_mixture_step_is_the_baselines(rng):
    points, shares = rng.integers(2, size=(700, 130)), rng.dirichlet(np.ones(700))
    start = rng.dirichlet(np.ones(10)), rng.uniform(0.4, 0.6, (10, 130))
    model = models.BernoulliMixture(weights=start[0], probabilities=start[1], steps=1, margin=0.01)
    expected = baselines.mixture_step(*start, points.astype(float), shares, 0.01)
    fitted = model.fit(points, shares)
    assert fitted.weights == pytest.approx(expected[0])
    assert fitted.probabilities == pytest.approx(expected[1])


@pytest.mark.parametrize("seed", range(10))
def test_a_mixture_separates_the_xor_example(seed):
    points, values = [[0, 0, 0, 0], [0, 0, 1, 1], [1, 1, 0, 0], [1, 1, 1, 1]], [0, 1, 1, 0]
    mixture = models.BernoulliMixture(2).fit(points, values, seed=seed)
    assert np.exp(mixture.log_prob(points)) == pytest.approx([0, 0.5, 0.5, 0], abs=1e-6)
    assert np.exp(models.Bernoulli().fit(points, values).log_prob(points)) == pytest.approx(1 / 16)


def test_a_mixture_is_stable_at_100_000_bits(rng):
    centres = rng.integers(2, size=(2, 100_000))
    points = centres.repeat(20, axis=0) ^ (rng.random((40, 100_000)) < 0.02)
    start = models.BernoulliMixture(probabilities=0.4 + 0.2 * points[[0, -1]], margin=1e-3)
    fitted = start.fit(points)
    assert np.array_equal(fitted.probabilities.round(), centres)
    assert np.isfinite(fitted.log_prob(1 - points)).all()


def test_an_emptied_component_recovers():
    points = np.repeat([[0, 0, 0, 1, 1, 1], [1, 1, 1, 0, 0, 0]], 10, axis=0)
    model = models.BernoulliMixture(probabilities=[[0.5] * 6, [1.0] * 6], steps=20)
    assert model.fit(points).log_prob(points) == pytest.approx(np.log(0.5))


@pytest.mark.parametrize("model", MODELS[:2] + MODELS[4:], ids=repr)
def test_identical_points_leave_every_variable_in_the_model(model):
    fitted = model.fit(np.tile(POINTS[37], (9, 1)))
    assert (fitted.sample(50, seed=0) == POINTS[37]).all()
    assert fitted.log_prob(POINTS[[37, 36]]) == pytest.approx([0, -np.inf], abs=1e-12)


def test_the_tree_is_a_maximum_spanning_tree_of_mutual_information(rng):
    points = (rng.normal(size=(500, 5)) @ rng.normal(size=(5, 40)) > 0.3).astype(int)
    information = baselines.mutual_information(points.astype(float))
    best = 39 * 10 - minimum_spanning_tree(10 - information).sum()
    assert information[*models.Tree().fit(points).edges.T].sum() == pytest.approx(best)


def test_the_chain_always_appends_the_least_uncertain_variable(rng):
    points = (rng.normal(size=(500, 5)) @ rng.normal(size=(5, 20)) > 0.3).astype(int)
    information, chain = (
        baselines.mutual_information(points.astype(float)),
        models.Chain().fit(points),
    )
    assert np.array_equal(chain.edges, np.column_stack([chain.order[:-1], chain.order[1:]]))
    for place in range(1, 20):
        left = (np.diag(information) - information[chain.order[place - 1]])[chain.order[place:]]
        assert left[0] == pytest.approx(left.min())


def test_pair_counts_decay_at_the_learning_rate(rng):
    old, new = skewed_points(rng), skewed_points(rng)
    decayed = models.Tree().fit(old).fit(new, learning_rate=0.3)
    pooled = models.Tree().fit(np.vstack([old, new]), np.repeat([0.7, 0.3], 3000))
    assert decayed.log_prob(POINTS) == pytest.approx(pooled.log_prob(POINTS))


def test_the_network_finds_real_dependencies_and_no_others(rng):
    points = rng.integers(2, size=(4000, 12))
    points[:, 3] = points[:, 7] | points[:, 9]
    network = models.BayesianNetwork().fit(points)
    assert set(network.edges.ravel()) == {3, 7, 9}
    assert network.log_prob(points).mean() == pytest.approx(-11 * np.log(2), abs=0.01)
    assert [table.ndim for table in network.tables] == [len(parents) for parents in network.parents]


@pytest.mark.parametrize(
    ("kind", "children"),
    [("uniform", range(16)), ("one-point", [0b0111, 0b0011, 0b0001, 0b1000, 0b1100, 0b1110])],
)
def test_crossover_mixes_two_different_parents_evenly(kind, children):
    model = models.Crossover(kind, 0).fit([[0, 0, 0, 0], [1, 1, 1, 1]])
    counts = np.bincount(codes(model.sample(50_000, seed=0)), minlength=16)
    assert_frequencies(counts, np.isin(range(16), children) / len(children))


def test_five_components_win_the_six_peaks_bonus_more_often_than_one():
    def share(components):
        keywords = {
            "method": methods.Mixture(components, 1000),
            "max_generations": 400,
            "target": 101,
        }
        return np.mean(
            [
                popem.maximize(problems.SixPeaks(100), seed=seed, **keywords).success
                for seed in range(500)
            ]
        )

    five = share(5)
    assert five >= 0.92
    assert five - share(1) >= 0.15


def test_umda_climbs_as_its_baseline_does():
    method, seeds = methods.UMDA(200), range(30)
    ours = [
        popem.maximize(
            problems.OneMax(200), method=method, max_generations=12, seed=s
        ).model.probabilities.mean()
        for s in seeds
    ]
    theirs = [
        baselines.umda(baselines.one_max, 200, population=200, generations=12, seed=s).model.mean()
        for s in seeds
    ]
    assert abs(np.mean(ours) - np.mean(theirs)) < 5 * np.std(theirs) * np.sqrt(2 / 30)


@pytest.mark.parametrize(
    "search", [baselines.umda, baselines.mixture, baselines.tree, baselines.ga, baselines.annealing]
)
def test_each_baseline_solves_one_max(search):
    outcome = search(baselines.one_max, 40, seed=0)
    assert outcome.fun == outcome.x.sum() == 40


def test_weightings_match_their_formulas():
    values = np.array([3.0, 1.0, np.nan, 3.0, 2.0])
    assert weights.Proportional()(values) == pytest.approx([3 / 9, 1 / 9, 0, 3 / 9, 2 / 9])
    assert weights.Quantile(0.75)(values) == pytest.approx([1 / 3, 0, 0, 1 / 3, 1 / 3])
    assert weights.Rank()(values) == pytest.approx([6 / 16, 1 / 16, 0, 6 / 16, 3 / 16])
    powers = np.nan_to_num(np.exp(values / 2))
    assert weights.Boltzmann(2)(values) == pytest.approx(powers / powers.sum())
    assert weights.Boltzmann()(values * 1e-200) == pytest.approx(weights.Boltzmann()(values + 1e6))
    assert list(weights.Boltzmann()([np.inf, 0, -np.inf])) == [1, 0, 0]
    with pytest.raises(ValueError, match="Rank, Quantile and Boltzmann"):
        weights.Proportional()([1, -1])


class Coins:
    """A user's model, which even fits in place."""

    def __init__(self, n):
        self.p = np.full(n, 0.5)

    def sample(self, n, rng):
        return rng.random((n, len(self.p))) < self.p

    def fit(self, points, weights):
        assert weights.sum() == pytest.approx(1)
        self.p = (weights @ points).clip(0.02, 0.98)
        return self


def test_a_users_model_and_weighting_plug_in():
    recipe = Coins(30)
    method = popem.EM(recipe, lambda values: values >= np.median(values), population=60)
    result = popem.minimize(np.sum, popem.Bits(30), method=method, max_evals=3000, seed=0)
    assert result.fun == 0
    assert result.model.p.max() < 0.2
    assert (recipe.p == 0.5).all()
    with pytest.raises(TypeError, match="blend"):
        popem.minimize(pytest.fail, popem.Bits(30), method=popem.EM(recipe, learning_rate=0.5))


def test_the_model_includes_an_unfinished_generation():
    result = popem.maximize(
        np.sum, popem.Bits(50), method=methods.UMDA(100, keep=1, margin=0), max_evals=130, seed=0
    )
    assert result.model.probabilities == pytest.approx(result.evaluations.points[30:].mean(axis=0))
