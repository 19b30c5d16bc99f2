"""Seeded property tests: no option, space, value or file brings a panic, an abort or a hang."""

import warnings

import numpy as np
import popem
import pytest
from conftest import served
from popem import methods
from popem.spaces._product import as_space
from test_problems import FILES

VALUES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, 5e-324, 1.7e308, -1.7e308, 1e-300]


def random_space(rng, depth=0):
    n = int(rng.choice([1, 2, 3, 9, 65]))
    low = rng.choice([-np.inf, -1e99, -1, 0, 1e-200, 1e15], n)
    high = np.maximum(low, rng.choice([np.inf, 1e300, 1e15 + 1, 1, 0, 1e-100], n))
    least = int(rng.integers(n + 1))
    makers = [
        lambda: popem.Bits(n),
        lambda: popem.Subset(n, min_size=least, max_size=int(rng.integers(least, n + 1))),
        lambda: popem.Choices(sizes=rng.choice([1, 2, 40], n)),
        lambda: popem.Integers(
            n, lower=rng.choice([-(10**15), 0, 3], n), upper=rng.choice([3, 4, 10**15], n)
        ),
        lambda: popem.Permutation(n),
        lambda: popem.Reals(n, lower=low, upper=high, log=(low > 0) & (rng.random(n) < 0.5)),
        lambda: popem.Reals(n),
        lambda: {key: random_space(rng, depth + 1) for key in "abc"[: rng.integers(1, 4)]},
    ]
    return makers[rng.integers(len(makers) - (depth > 0))]()


def hostile(rng):
    pool, share = rng.choice(VALUES, rng.integers(1, 5)), rng.choice([0.02, 0.5, 1])
    return lambda x: (
        rng.choice(pool) if rng.random() < share else rng.normal() * 10.0 ** rng.integers(-3, 3)
    )


@pytest.mark.parametrize("seed", range(400))
def test_any_search_keeps_its_contracts(seed):
    rng = np.random.default_rng(seed)
    space, objective, values = random_space(rng), hostile(rng), []
    keywords = {
        "method": rng.choice(served(space)),
        "max_evals": int(rng.choice([1, 17, 1500])),
        "batch_size": rng.choice([None, 1, 3, 8, 50]),
    }
    if rng.random() < 0.2:
        keywords["constraints"] = hostile(rng)
    result = popem.maximize(
        lambda x: values.append(objective(x)) or values[-1], space, seed=seed, **keywords
    )
    assert result.nfev == len(values) <= keywords["max_evals"]
    assert result.stop in ("max_evals", "exhausted", "unbounded")
    assert (
        "constraints" in keywords
        or result.fun_error != 0
        or np.array_equal(result.fun, np.fmax.reduce(values), equal_nan=True)
    )
    assert len(as_space(space)._rows(result.evaluations.points)) == result.nfev
    repr(result.model)


@pytest.mark.parametrize("seed", range(60))
def test_any_search_for_optima_or_under_noise_ends(seed):
    rng = np.random.default_rng(seed)
    space = popem.Reals(int(rng.integers(1, 8))) if seed % 2 else random_space(rng)
    if seed % 2:
        result = popem.find_optima(
            hostile(rng), space, direction="minimize", max_evals=3000, seed=seed
        )
    else:
        result = popem.minimize(hostile(rng), space, noisy=True, max_evals=3000, seed=seed)
    assert result.nfev <= 3000
    as_space(space)._rows(result.x)


@pytest.mark.parametrize("seed", range(60))
def test_any_sampler_ends_with_chains_or_a_reason(seed):
    rng = np.random.default_rng(seed)
    method = rng.choice([None, None, *(name for name in methods.SAMPLERS if "mala" not in name)])
    space, density = (
        popem.Reals(
            int(rng.integers(1, 5)), lower=rng.choice([None, 0]), upper=rng.choice([None, 1e-9])
        ),
        hostile(rng),
    )
    try:
        with warnings.catch_warnings(action="ignore", category=popem.ConvergenceWarning):
            chains = popem.sample(density, space, method=method, max_evals=6000, seed=seed)
        outcome = len(space._rows(chains.draws.reshape(-1, space.n))) <= chains.nfev
    except ValueError as error:
        outcome = "log-density" in str(error)
    assert outcome


@pytest.mark.parametrize("name", FILES)
def test_any_mangled_instance_is_read_or_refused_by_its_line(name, tmp_path, rng):
    kind, text, _ = FILES[name]
    scraps = [
        "",
        "0",
        "-1",
        "9" * 30,
        "1e999",
        "nan",
        "p",
        "h",
        "%",
        "\n",
        "\0",
        "\xff",
        "2000000000",
        "1.5",
        ",",
    ]
    for _ in range(300):
        fields = text.replace("\n", " \n ").split(" ")
        for place in rng.integers(len(fields), size=2):
            fields[place] = rng.choice(scraps)
        (tmp_path / name).write_bytes(" ".join(fields).encode("latin-1"))
        try:
            problem = kind.read(tmp_path / name)
            outcome = getattr(popem, problem.direction)(problem, max_evals=20).nfev > 0
        except ValueError as error:
            outcome = f"{name}, line " in str(error)
        assert outcome, fields
