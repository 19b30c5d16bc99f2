"""Black-box problems on bits, each masked and permuted afresh for every seed."""

import ioh
import numpy as np
from popem import problems

PBO = {
    "onemax": 1,
    "leading-ones": 2,
    "ising-ring": 19,
    "ising-torus": 20,
    "independent-set": 22,
    "n-queens": 23,
    "trap": 24,
}
EIGHT = [*PBO, "shuffled-trap"]
PEAKS = ["four-peaks", "six-peaks"]


class Disguised:
    """`function` behind a mask and a permutation. Built-in problems lose their deltas here."""

    def __init__(self, function, n, optimum, seed, permuted=True):
        rng = np.random.default_rng([seed, 1])
        self.function, self.n, self.optimum = function, n, optimum
        self.mask = rng.integers(2, size=n)
        self.order = rng.permutation(n) if permuted else np.arange(n)

    def __call__(self, x):
        return self.function(x[..., self.order] ^ self.mask)


def hiff(x):
    """Watson's hierarchical if-and-only-if: every aligned block of equal bits earns its size."""
    total, sums, size = len(x), x, 1
    while len(sums) > 1:
        sums, size = sums[::2] + sums[1::2], 2 * size
        total += size * np.count_nonzero(sums % size == 0)
    return total


def ring_optimum(problem):
    """The exact maximum of an adjacent NK landscape, by dynamic programming around the ring."""
    states = 2**problem.k
    best = np.where(np.eye(states), 0.0, -np.inf)
    for table in problem.tables:
        best = (np.repeat(best, 2, axis=1) + table).reshape(states, 2, states).max(axis=1)
    return np.diag(best).max() / problem.n


def planted_glass(side, seed):
    """A frustrated spin glass on a torus whose ground state is known.

    Each black square of the checkerboard has one weak bond of the wrong sign, so the best that a
    square can do is to break that one, and equal spins do so in all squares at once.
    """
    rng, n = np.random.default_rng(seed), side * side
    couplings = np.zeros((n, n))
    for row, column in np.argwhere(np.indices((side, side)).sum(axis=0) % 2 == 0):
        steps = [(0, 0), (0, 1), (1, 1), (1, 0)]
        corners = [(row + down) % side * side + (column + right) % side for down, right in steps]
        bonds = rng.permutation([-1, rng.choice([1, 2]), 2, 2])
        couplings[corners, np.roll(corners, 1)] = bonds
    energy = problems.Ising(couplings)
    return (lambda x: -energy(x)), n, couplings.sum()


def make(name, seed):
    if name in PBO:
        problem = ioh.get_problem(PBO[name], 1, 100, ioh.ProblemClass.PBO)
        return Disguised(problem, 100, problem.optimum.y - 1e-9, seed)
    if name == "nk-100":
        problem = problems.NK(100, 4, adjacent=True, seed=seed)
        return Disguised(problem, 100, ring_optimum(problem) - 1e-12, seed)
    if name == "nk-100-float32":
        exact = make("nk-100", seed).function
        optimum = float(np.float32(ring_optimum(exact)))
        return Disguised(lambda x: np.float32(exact(x)), 100, optimum, seed)
    if name == "spin-glass-256":
        return Disguised(*planted_glass(16, seed), seed)
    if name == "hiff-256":
        return Disguised(hiff, 256, 256 * 9, seed)
    problem = {
        "shuffled-trap": problems.Trap(100),
        "trap-1000": problems.Trap(1000),
        "four-peaks": problems.FourPeaks(100),
        "six-peaks": problems.SixPeaks(100),
    }[name]
    return Disguised(problem, problem.n, problem.optimum, seed)
