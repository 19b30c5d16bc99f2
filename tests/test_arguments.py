"""Bad input gets an error that names the cause, before anything is evaluated."""

import numpy as np
import popem
import pytest
from popem import methods, models, problems, weights


def never(x):
    pytest.fail("the objective was called")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"method": "udma"}, "'udma' is unknown.*'umda'"),
        ({"method": 3}, "method must be a name"),
        ({"max_evals": 0}, "max_evals must be at least 1"),
        ({"max_evals": 2.5}, "max_evals must be a whole number"),
        ({"max_seconds": -1}, "max_seconds must lie from 0"),
        ({"target": np.nan}, "target must lie"),
        ({"seed": -1}, "seed must be at least 0"),
        ({"x0": [0, 1]}, r"x0 must have shape \(4,\)"),
        ({"x0": [0, 1, 2, 1]}, "only 0 and 1"),
        ({"x0": [0, 1, 0.5, 1]}, "only 0 and 1"),
        ({"x0": models.Bernoulli([0.5] * 3)}, r"must have shape \(4,\)"),
        ({"callback": 1}, "callback must be callable"),
        ({"method": methods.UMDA(1e12)}, "1,000,000,000,000 points.*smaller population"),
        ({"batch_size": 1e12}, "smaller population or batch"),
        ({"method": popem.EM(object())}, "sample method"),
        ({"method": popem.EM(models.Bernoulli(), weights.Proportional())}, "Rank, Quantile"),
        ({"max_eval": 10}, "unexpected keyword argument 'max_eval'"),
    ],
)
def test_a_bad_keyword_is_refused(keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        popem.minimize(never, popem.Bits(4), **keywords)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: popem.Bits(0), "at least 1"),
        (lambda: popem.Bits(10**12), "at most 10,000,000"),
        (lambda: popem.Reals(2, lower=[0, 3], upper=2), r"variable 1 \(lower=3.0, upper=2.0\)"),
        (lambda: popem.Reals(2, lower=[0, 0, 0]), "scalar or have length 2"),
        (lambda: popem.Reals(2, lower=0, upper=1, log=True), "needs lower > 0"),
        (lambda: popem.maximize(never, 10), "expected a space"),
        (lambda: popem.maximize(never, popem.Reals(2), method="boa"), "cannot serve.*'annealing'"),
        (lambda: popem.maximize(never, popem.Bits(10**5), method="tree"), "at most 5,000"),
        (lambda: popem.minimize(problems.OneMax(5)), "to maximize, not to minimize"),
        (lambda: popem.maximize(problems.OneMax(5), popem.Bits(6)), r"defined on Bits\(5\)"),
        (lambda: popem.EM(models.Kernel(), learning_rate=0.5), "no learning rate"),
        (lambda: popem.Optimizer(popem.Bits(2), direction="max"), "'maximize', 'minimize'"),
        (lambda: models.Bernoulli().sample(1), "no parameters yet"),
        (lambda: models.Bernoulli().fit([[0, 1]], [-1]), "at least 0"),
    ],
)
def test_a_bad_call_is_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize(
    "kind", [methods.UMDA, methods.PBIL, methods.GeneticAlgorithm, methods.MIMIC]
)
@pytest.mark.parametrize("population", [1, 2, 50])
def test_tiny_populations_and_elites_work_and_end(kind, population):
    result = popem.maximize(np.sum, popem.Bits(2), method=kind(population, keep=0.001), seed=0)
    assert result.stop == "converged"
    assert result.fun == result.x.sum()
