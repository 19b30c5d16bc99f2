import itertools
from pathlib import Path

import numpy as np
import pytest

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
