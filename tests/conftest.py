import itertools
from pathlib import Path

import numpy as np
import pytest
from popem import methods
from popem.spaces._product import as_space

INSTANCES = Path(__file__).parents[2] / "shared" / "instances"


@pytest.fixture
def instances():
    if not INSTANCES.is_dir():
        pytest.skip("the public instances are not beside the checkout")
    return INSTANCES


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def all_bits(n):
    return np.array(list(itertools.product([0, 1], repeat=n)))


def assert_frequencies(counts, probabilities):
    """Each count within five standard errors, and one more for the rarest."""
    expected = counts.sum() * np.asarray(probabilities)
    assert (np.abs(counts - expected) <= 5 * np.sqrt(expected) + 1).all()


def served(space):
    """The default, and every search method that needs no more than an objective on the space."""
    names = [name for name, kind in methods.BY_NAME.items() if kind._serves(as_space(space))]
    return [None, *(name for name in names if name != "langevin")]
