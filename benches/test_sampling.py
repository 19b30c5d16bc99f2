"""Sampling against emcee's DEMove: one thread, vectorized densities, warm-up charged."""

import functools
import time

import numpy as np
import popem
import pytest
from arviz_stats.base import array_stats
from densities import DENSITIES

pytestmark = pytest.mark.filterwarnings("ignore::popem.ConvergenceWarning")


def emcee_run(log_density, n, steps, seed=0):
    import emcee

    walkers = 128 if n > 16 else 32
    sampler = emcee.EnsembleSampler(
        walkers, n, log_density, vectorize=True, moves=emcee.moves.DEMove()
    )
    sampler.random_state = np.random.RandomState(seed).get_state()
    sampler.run_mcmc(np.random.default_rng(seed).normal(size=(walkers, n)), steps)
    return sampler, walkers * steps


@functools.cache
def emcee_rates(name):
    """Least ESS a second and an evaluation. A fifth is warm-up, and its diagnostics are free."""
    (log_density, n, _), steps, started = DENSITIES[name], 20_000, time.perf_counter()
    sampler, evaluations = emcee_run(log_density, n, steps)
    seconds = time.perf_counter() - started
    ess = array_stats.ess(sampler.get_chain(discard=steps // 5, thin=10).transpose(2, 1, 0)).min()
    return ess / seconds, ess / evaluations


def ours(name, ess):
    """Medians of seconds, least ESS a second and an evaluation, and the worst variance's error."""
    (log_density, n, variances), rows = DENSITIES[name], []
    for seed in range(100, 107):
        started = time.perf_counter()
        chains = popem.sample(
            log_density,
            popem.Reals(n),
            vectorized=True,
            ess=ess,
            seed=seed,
            threads=1,
            max_seconds=20,
        )
        seconds, least = time.perf_counter() - started, chains.ess.min()
        error = (
            0 if variances is None else np.abs(chains.draws.var(axis=(0, 1)) / variances - 1).max()
        )
        rows.append([seconds, least / seconds, least / chains.nfev, error])
    return np.median(rows, axis=0)


@pytest.mark.parametrize("name", DENSITIES)
def test_the_default_against_emcee(target, name):
    a_second, an_evaluation = emcee_rates(name)
    is_target = DENSITIES[name][2] is not None
    _, speed, thrift, error = ours(name, 10_000 if is_target else 1000)
    target(
        f"`sample`, {name}: x emcee's ESS a second",
        speed / a_second,
        ">=",
        10 if is_target else 1,
        f"{speed:,.0f} against {a_second:,.0f}",
    )
    target(
        f"`sample`, {name}: x emcee's ESS an evaluation",
        thrift / an_evaluation,
        ">=",
        3 if is_target else 1,
    )
    if is_target:
        target(f"`sample`, {name}: worst relative error of a variance", error, "<=", 0.1)
        target(
            f"`sample`, {name}: x sooner to ESS 1,000",
            1000 / a_second / ours(name, 1000)[0],
            ">=",
            3,
        )


def test_de_mc_overhead(race):
    def nearly_free(x):
        return -np.abs(x[:, 0])

    def mine(seed):
        space = popem.Reals(10)
        return popem.sample(
            nearly_free,
            space,
            method="de-mc",
            vectorized=True,
            warmup=0,
            draws=100,
            thin=20,
            seed=seed,
        ).nfev

    race(
        "`de-mc` overhead, 32 chains: x emcee",
        mine,
        lambda seed: emcee_run(nearly_free, 10, 2000, seed)[1],
        5,
    )
