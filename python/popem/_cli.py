"""The `popem` command, which reads a problem on bits from a file and prints its best solution."""

import argparse
import json
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from . import __version__, problems
from ._result import Result
from .optimize._minimize import maximize, minimize
from .problems._lines import Lines

_READERS: dict[str, Callable[[Path], problems.Problem]] = {
    "maxcut": problems.MaxCut.read,
    "qubo": problems.QUBO.read,
    "ising": problems.Ising.read,
    "cnf": problems.MaxSAT.read,
    "wcnf": problems.MaxSAT.read,
    "knapsack": problems.Knapsack.read,
    "nk": problems.NK.read,
}
_SUFFIXES = {name: name for name in _READERS} | {"sparse": "qubo", "mc": "maxcut", "kp": "knapsack"}
#: The exit status that shells give a command stopped by Ctrl-C.
_INTERRUPTED = 130


def _format_of(path: Path) -> str:
    """Guesses a file's format from its suffix, or else from the fields of its lines."""
    if name := _SUFFIXES.get(path.suffix[1:].lower()):
        return name
    lines = Lines(path)
    first = lines.next("a header")
    if first[0] in ("p", "h") or (len(first) > 2 and first[-1] == "0"):
        return "cnf" if first[:2] == ["p", "cnf"] else "wcnf"
    second = lines.next("an entry")
    if len(second) != 3:
        return "knapsack" if len(second) < 3 else "nk"
    # A graph has no loops, and a QUBO nearly always has a diagonal.
    return "qubo" if any(row[:1] == row[1:2] for row in (second, *lines)) else "maxcut"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="popem", description="Solve problems on bits.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    solve = commands.add_parser("solve", help="search for an instance's best solution")
    solve.add_argument("file", type=Path)
    solve.add_argument("--format", choices=_READERS, help="by default, told from the file")
    solve.add_argument("--max-seconds", "--time-limit", type=float, metavar="S")
    solve.add_argument("--max-evals", type=float, metavar="N")
    solve.add_argument("--target", type=float, help="stop at a value this good")
    solve.add_argument("--seed", type=int)
    solve.add_argument("--method", help="by default, one that needs no tuning")
    solve.add_argument("--progress", action=argparse.BooleanOptionalAction)
    solve.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def _solve(options: argparse.Namespace) -> int:
    kind = options.format or _format_of(options.file)
    problem, started = _READERS[kind](options.file), time.monotonic()
    names = ("max_seconds", "max_evals", "target", "seed", "method", "progress")
    keywords = {name: getattr(options, name) for name in names}
    solve = maximize if problem.direction == "maximize" else minimize
    try:
        result: Result = solve(problem, **keywords)
    except KeyboardInterrupt as interrupt:
        if not hasattr(interrupt, "popem_result"):
            raise
        result = interrupt.popem_result
    if result.x is None:
        return _INTERRUPTED
    report = {
        "format": kind,
        "direction": problem.direction,
        "n": problem.n,
        "fun": int(result.fun) if result.fun.is_integer() else result.fun,
        "success": result.success,
        "stop": result.stop,
        "message": result.message,
        "nfev": result.nfev,
        "seconds": round(time.monotonic() - started, 3),
        "seed": result.seed,
    }
    if options.json:
        print(json.dumps(report | {"x": result.x.tolist()}))
    else:
        for name, value in (report | {"x": "".join(map(str, result.x))}).items():
            print(f"{name:<10}{value}")
    return _INTERRUPTED if result.stop == "interrupted" else 0


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        return _solve(_parser().parse_args(arguments))
    except (OSError, ValueError) as error:
        print(f"popem: {error}", file=sys.stderr)
        return 2
