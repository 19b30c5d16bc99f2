"""Weighted partial MaxSAT, and the reader of its DIMACS files."""

import math
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import TYPE_CHECKING, Self

import numpy as np

from .._checks import whole
from ..spaces._base import MAX_VARIABLES
from ._base import Problem, summable
from ._lines import FilePath, Lines

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class MaxSAT(Problem):
    """The weight of the unsatisfied clauses, to minimize.

    Each broken hard clause makes a point infeasible, and adds more than all soft clauses weigh.

    Args:
        clauses: Lists of literals as in DIMACS: `3` is `x[2]`, and `-3` its negation.
        weights: One for each clause, at least 0; by default 1.
        hard: Clauses that must hold.
        n: The number of variables; by default the largest named.
    """

    direction = "minimize"

    def __init__(
        self,
        clauses: Iterable[Iterable[int]],
        weights: "ArrayLike | None" = None,
        *,
        hard: Iterable[Iterable[int]] = (),
        n: int | None = None,
    ) -> None:
        max_variable = MAX_VARIABLES if n is None else whole("n", n)
        soft = [_literals(clause, max_variable) for clause in clauses]
        every = soft + [_literals(clause, max_variable) for clause in hard]
        costs = np.ones(len(soft)) if weights is None else summable("weights", weights)
        if costs.shape != (len(soft),) or (costs < 0).any():
            raise ValueError(f"{len(soft)} clauses need as many weights, each at least 0")
        super().__init__(n or max((abs(literal) for c in every for literal in c), default=0))
        # A hard clause outweighs all the soft ones, even where adding 1 would round away.
        penalty = max(costs.sum() + 1, costs.sum() * (1 + 1e-9))
        costs = np.append(costs, np.full(len(every) - len(soft), penalty))
        # A clause with a literal and its negation always holds.
        kept = [i for i, clause in enumerate(every) if len(set(map(abs, clause))) == len(clause)]
        literals = np.array([literal for i in kept for literal in every[i]], np.int64)
        # The core stores a literal as twice its variable, plus the bit that satisfies it.
        self._define(
            "Clauses",
            variables=self.n,
            literals=(2 * (np.abs(literals) - 1) + (literals > 0)).astype(np.uint32),
            ends=np.array(list(accumulate(len(every[i]) for i in kept)), np.uint32),
            weights=costs[kept],
            soft=sum(i < len(soft) for i in kept),
        )

    @classmethod
    def read(cls, path: FilePath) -> Self:
        """From DIMACS CNF, WCNF with a `p` line, or WCNF without one and `h` on hard clauses."""
        lines = Lines(path)
        first = lines.next("a header or a clause")
        n, count, top, is_weighted = None, None, math.inf, True
        if first[0] == "p":
            if (first[1:2], len(first)) not in ((["cnf"], 4), (["wcnf"], 4), (["wcnf"], 5)):
                raise lines.error("expected 'p cnf n m' or 'p wcnf n m top'")
            n, count = lines.variables(first[2]), lines.count(first[3], "clauses")
            top = lines.real(first[4], "top", 0) if len(first) == 5 else top
            is_weighted, first = first[1] == "wcnf", []
        elif lines.path.suffix.lower() == ".cnf":
            raise lines.error("expected the header 'p cnf n m'")
        soft, weights, hard = [], [], []
        for weight, clause in _read_clauses(lines, first, n or MAX_VARIABLES, is_weighted):
            if weight >= top:
                hard.append(clause)
            else:
                soft.append(clause)
                weights.append(weight)
        if count not in (None, len(soft) + len(hard)):
            raise lines.error(f"the header announces {count} clauses, not {len(soft) + len(hard)}")
        if n is None and not any(soft + hard):
            raise lines.error("no clause names a variable")
        return cls(soft, weights, hard=hard, n=n)


def _literals(clause: Iterable[int], max_variable: int) -> list[int]:
    literals = [whole("a literal", literal, -max_variable, max_variable) for literal in clause]
    if 0 in literals:
        raise ValueError("literals count from 1, as in DIMACS, so 0 is not one")
    return list(dict.fromkeys(literals))


def _read_clauses(
    lines: Lines, first: list[str], max_variable: int, is_weighted: bool
) -> Iterator[tuple[float, list[int]]]:
    """Each clause's weight and literals. A clause ends at a 0, and may span lines."""
    weight: float | None = None
    clause: list[int] = []
    fields: list[str] | None = first
    # SATLIB's files close with a line of "%", which a stray 0 follows.
    while fields is not None and fields != ["%"]:
        for field in fields:
            if weight is None and is_weighted:
                weight = math.inf if field == "h" else lines.real(field, "a weight", 0)
            elif literal := lines.whole(field, "a literal", -max_variable, max_variable):
                clause.append(literal)
            else:
                yield (1.0 if weight is None else weight), clause
                weight, clause = None, []
        fields = next(iter(lines), None)
    if clause or weight is not None:
        raise lines.error("the file ends inside a clause, before its closing 0")
