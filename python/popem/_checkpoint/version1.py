"""The one migration: from version 1, which held the core's private state as CBOR, to a record.

The state is read as plain data. Its values have the search's sign, in which higher is better.
"""

from typing import Any

import numpy as np

from .. import _core
from .._evaluation.trials import COMPLETE, ESTIMATE, FAILED, PENDING, SELECTION, Table
from .._types import Array, Data, Floats
from ..models import Gaussian
from .describe import describe_model

#: Version 1 marked a failed evaluation by these bits of a NaN, or by a NaN with infinite violation.
_FAILURE_BITS = 0x7FF8_0000_0FA1_1ED0
_HISTORY = ["generation", "evaluations", "seconds", "best", "mean", "improved"]
_HISTORY_ROW = np.dtype([*zip(_HISTORY, ["i8", "i8", "f8", "f8", "f8", "i8"], strict=True)])
#: The fields of an axis of normalized coordinates that are read here, and where they lie.
_AXIS = np.dtype(
    {
        "names": ["variable", "unit", "lower", "upper"],
        "formats": ["u4", "f8", "f8", "f8"],
        "offsets": [0, 8, 16, 24],
        "itemsize": 40,
    }
)
#: The width of the bend by which an evolution strategy's mean was folded into the bounds, and how
#: far outside them the bend's vertex lay.
_BEND, _OVERSHOOT = 0.05, 1e-9


def migrated(content: Data) -> Data:
    identity, state = content["identity"], content["state"] and _core.read_cbor(content["state"])
    if identity["task"] == "sample":
        return {"identity": identity, "record": _sampling_record(content, state)}
    record = _Search(state, identity["direction"]).record(content)
    return {"identity": identity, "record": record}


def _marked(values: Floats) -> Floats:
    """Scores, as pairs of a value and a violation, from values whose bits may mark failures."""
    is_failed = values.view(np.uint64) << 1 >> 1 == _FAILURE_BITS
    return np.column_stack([values, np.where(is_failed, np.inf, 0)])


def _table(points: Array, scores: Floats, first_id: int = 0, sign: float = 1) -> Table:
    is_failed = np.isnan(scores[:, 0]) & (scores[:, 1] == np.inf)
    return {
        "ids": np.arange(first_id, first_id + len(scores), dtype=np.uint64),
        "points": np.array(points[: len(scores)]),
        "values": sign * scores[:, 0],
        "violations": np.where(is_failed, 0, scores[:, 1]),
        "statuses": np.where(is_failed, FAILED, COMPLETE).astype(np.uint8),
        "purposes": np.zeros(len(scores), np.uint8),
    }


def _pair(score: Data) -> Floats:
    return np.array([[score["value"], score["violation"]]])


def _rank(scores: Floats) -> list[tuple[bool, float, float]]:
    """Keys that order scores as the search did."""
    return [(False, 0, 0) if np.isnan(value) else (True, -bad, value) for value, bad in scores]


class _Search:
    """Batches of points are pairs here: a matrix of genes, and a matrix of scores."""

    def __init__(self, state: Data, direction: str) -> None:
        self.state, self.space, self.progress = state, state["space"], state["progress"]
        self.sign, self.n = 1 if direction == "maximize" else -1, self.space["variables"]
        self.is_packed = not self.space["lower"]
        ((self.kind, self.strategy),) = state["strategy"].items()
        self.layout = {"variables": self.n, "packed": self.is_packed}
        self.layout["dtype"] = "uint8" if self.is_packed else "float64"

    def genes(self, data: bytes) -> Array:
        dtype, width = (np.uint64, -(-self.n // 64)) if self.is_packed else (np.float64, self.n)
        return np.frombuffer(data, dtype).reshape(-1, width)

    def batch(self, *batches: Data) -> tuple[Array, Floats]:
        """The scored rows of some batches."""
        scores = [np.frombuffer(batch["scores"]).reshape(-1, 2) for batch in batches]
        points = [self.genes(batch["points"]["genes"]) for batch in batches]
        scored = [rows[: len(each)] for rows, each in zip(points, scores, strict=True)]
        return np.vstack([self.genes(b""), *scored]), np.vstack([np.empty((0, 2)), *scores])

    def rows(self, rows: Array, values: Floats) -> tuple[Array, Floats]:
        """A batch from Python's part of the file, which has one column a variable."""
        rows = rows.reshape(-1, self.n).astype(self.layout["dtype"])
        return self.genes(_core.to_points(rows, self.layout)["genes"]), _marked(values)

    def decoded(self, points: Array) -> Array:
        """Points from search coordinates."""
        return points if self.is_packed else _core.decode(points.copy(), self.space, self.layout)

    def table(self, batch: tuple[Array, Floats], first_id: int = 0) -> Table:
        return _table(*batch, first_id, self.sign)

    def record(self, content: Data) -> Data:
        state, progress, closing = self.state, self.progress, content.get("closing", {})
        spent, nothing = progress["evaluations"], self.batch()
        is_noisy, early = state["recent"] is not None, content.get("early")
        # Workers had finished `early` out of turn, and a noisy run had `remeasured` its best.
        ahead = nothing if is_noisy or not early else self.rows(early["rows"], early["values"])
        ahead[1][:, 0] *= self.sign
        is_current = closing and closing["after"] == spent
        remeasured = self.rows(closing["rows"], closing["merits"]) if is_current else nothing
        extra = remeasured if is_noisy else ahead
        log = self.batch(state["records"]["log"])
        if state["logs"] and len(log[1]) == spent:
            log = np.vstack([log[0], extra[0]]), np.vstack([log[1], extra[1]])
        best = self.genes(progress["best_point"]), _pair(progress["best"])[: int(spent > 0)]
        # The constraints of early trials had not been evaluated, so none of them can be the best.
        if not content["identity"]["constraints"] and len(ahead[1]):
            points, scores = np.vstack([best[0], ahead[0]]), np.vstack([best[1], ahead[1]])
            top = max(range(len(scores)), key=_rank(scores).__getitem__)
            best = points[[top]], scores[[top]]
        trials, extras = self.table(log), self.table(extra, spent)
        extras["purposes"][:] = _purposes(extra[0]) if is_noisy else 0
        trials["purposes"][spent:] = extras["purposes"][: len(trials["ids"][spent:])]
        total = spent + len(extra[1])
        pending = self.genes(state["pending"]["genes"])
        pending_table = self.table((pending, np.full((len(pending), 2), [np.nan, 0])), total)
        counts = {
            "evaluations": total,
            "failures": progress["failures"] + int((extras["statuses"] == FAILED).sum()),
            "nans": int((np.isnan(trials["values"]) & (trials["statuses"] == COMPLETE)).sum()),
            "infeasible": int((trials["violations"] > 0).sum()),
        }
        return {
            "counts": counts,
            "trials": trials,
            "best": self.table(best),
            "pending": pending_table | {"statuses": np.full(len(pending), PENDING, np.uint8)},
            "recent": self.table(self.batch(state["recent"]) if is_noisy else nothing),
            "remeasured": extras if is_noisy else self.table(nothing),
            "optima": self.table(self.optima()),
            "unfitted": self.table(self.unfitted()),
            "history": self.history(),
            "model": self.model(content),
            "starts": _core.to_matrix(state["starts"] | {"variables": self.n}, self.layout),
            "box": {name: np.frombuffer(self.space[name]) for name in ("origin", "span")},
            "progress_at": progress["improved_at"],
            "batches": progress["tells"],
            "limits": content.get("limits"),
        }

    def history(self) -> dict[str, Array]:
        progress, records = self.progress, self.state["records"]
        rows, tally = np.frombuffer(records["history"], _HISTORY_ROW), progress["generation"]
        last = records["latest"] and tuple(records["latest"][name] for name in _HISTORY)
        if tally["evaluations"]:
            values = self.batch(*self.state["in_flight"][:1])[1][:, 0]
            count = tally["count"] + (~np.isnan(values)).sum()
            # It was summed in four lanes, which decides the last digit.
            lanes = np.pad(values, (0, 4 - len(values) % 4)).reshape(-1, 4)
            total = np.nancumsum(lanes, axis=0)[-1].cumsum()[-1]
            mean = (tally["sum"] + total) / count if count else np.nan
            so_far = progress["evaluations"], progress["seconds"], progress["best"]["value"]
            last = (progress["generations"] + 1, *so_far, mean, tally["improved"])
        if last:
            rows = np.append(rows[rows["generation"] < last[0]], np.array(last, _HISTORY_ROW))
        signs = {"best": self.sign, "mean": self.sign}
        return {name: signs.get(name, 1) * rows[name] for name in _HISTORY}

    def unfitted(self) -> tuple[Array, Floats]:
        """The points that `result.model` was fitted to on top of the stored model."""
        if self.kind != "Em":
            return self.batch()
        em = self.strategy
        fresh, partial = self.batch(em["fresh"]), self.batch(*self.state["in_flight"][:1])
        count = len(fresh[1]) + len(partial[1])
        if count == 0:
            return fresh
        # The last generation made up the numbers, unless a lasting population did.
        previous = [part[count:] for part in self.batch(*[] if em["niching"] else [em["previous"]])]
        survivors = self.batch(em["survivors"])
        points = [
            self.decoded(fresh[0]),
            partial[0],
            *map(self.decoded, (previous[0], survivors[0])),
        ]
        return np.vstack(points), np.vstack([fresh[1], partial[1], previous[1], survivors[1]])

    def model(self, content: Data) -> Data | None:
        if self.kind == "Evolution":
            return self.strategy["state"] and describe_model(self.gaussian(self.strategy["state"]))
        if self.kind != "Em":
            return None
        ((kind, data),) = self.strategy["model"].items()
        if kind == "Foreign":
            return {"description": content["model"], "state": content["model_state"]}
        data = data.get("parents", data.get("graph", data))
        if kind in ("Kernel", "Crossover"):
            data = data | {"centres": data["centres"]["genes"], "step": data["mutation"]["step"]}
        dtypes: Data = dict.fromkeys(("order", "parent_counts", "parents"), np.int32)
        dtypes["centres"] = np.uint64
        state = {
            name: np.frombuffer(value, dtypes.get(name, float)) if type(value) is bytes else value
            for name, value in data.items()
        }
        return {"description": content["model"], "state": state}

    def placed(self, positions: Floats, frame: Data) -> Floats:
        """Search coordinates from normalized ones."""
        axes = np.frombuffer(frame["axes"], _AXIS)
        rows = np.tile(np.frombuffer(frame["template"]), (len(positions), 1))
        rows[:, axes["variable"]] = positions * axes["unit"]
        return rows

    def gaussian(self, state: Data) -> Gaussian:
        """That of the best of an evolution strategy's runs."""
        run, champion, axes = (
            state["run"],
            state["champion"],
            np.frombuffer(state["frame"]["axes"], _AXIS),
        )
        is_past = champion and _rank(_pair(champion[0])) >= _rank(_pair(run["best"]))
        gaussian = champion[1] if is_past else run["gaussian"]
        mean = _folded(np.frombuffer(gaussian["mean"]), axes["lower"], axes["upper"])
        # The matrix was padded to whole tiles, and only its upper triangle was kept up to date.
        size, units = len(axes), gaussian["sigma"] * axes["unit"]
        stored = np.frombuffer(gaussian["covariance"]["entries"]).reshape(-1, -(-size // 16) * 16)
        if gaussian["is_diagonal"]:
            covariance = np.zeros(self.n)
            covariance[axes["variable"]] = stored[0, :size] * units**2
        else:
            covariance, upper = np.zeros((self.n, self.n)), np.triu(stored[:size, :size])
            inner = (upper + np.triu(upper, 1).T) * np.outer(units, units)
            covariance[np.ix_(axes["variable"], axes["variable"])] = inner
        moments = {"mean": self.placed(mean[None], state["frame"]), "covariance": covariance}
        return Gaussian()._with_data({name: array.tobytes() for name, array in moments.items()})

    def optima(self) -> tuple[Array, Floats]:
        if archive := self.state["archive"]:
            return self.batch(archive["kept"], *self.state["in_flight"])
        if self.kind != "Niching":
            return self.batch()
        plan, top = self.strategy["plan"], self.strategy["record"]["score"]["value"]
        # A summit counted if it was within a millionth of the relief, unless a tolerance was given.
        median, valley = plan["state"]["median"], plan["state"]["valley"]
        relief = min(
            0 if median is None else top - median,
            np.inf if valley is None else 100 * (top - valley),
        )
        tolerance = (
            1e-6 * max(np.nan_to_num(relief, posinf=0), 0)
            if plan["tolerance"] is None
            else plan["tolerance"]
        )
        spots = [summit["spot"] for summit in plan["state"]["summits"]["list"]]
        bar = top - tolerance - 1e-13 * min(abs(top), 1e308)
        spots = [it for it in spots if it["score"]["value"] >= bar and not it["score"]["violation"]]
        if not spots:
            return self.batch()
        positions = np.array([np.frombuffer(spot["position"]) for spot in spots])
        scores = np.vstack([_pair(spot["score"]) for spot in spots])
        return self.decoded(self.placed(positions, self.strategy["frame"])), scores


def _folded(x: Floats, lower: Floats, upper: Floats) -> Floats:
    """Reflected into the bounds, and bent near each."""
    low, high = lower - _OVERSHOOT, upper + _OVERSHOOT
    floor, ceiling = low - _BEND, high + _BEND
    past, width = np.maximum(floor - x, x - ceiling) % (2 * (ceiling - floor)), ceiling - floor
    inward = np.minimum(past, 2 * width - past)
    x = np.where(x < floor, floor + inward, np.where(x > ceiling, ceiling - inward, x))
    with np.errstate(over="ignore"):
        bent = low + (x - floor) ** 2 / (4 * _BEND), high - (ceiling - x) ** 2 / (4 * _BEND)
    return np.select([x < low + _BEND, x > high - _BEND], bent, x).clip(lower, upper)


def _purposes(rows: Array) -> Array:
    """Remeasurements were whole rounds of up to eight candidates, and then the one chosen."""
    chosen = np.flatnonzero((rows != rows[-1:]).any(axis=1)).max(initial=-1) + 1
    size = next(
        (k for k in range(2, 8) if chosen > k and (rows[k:chosen] == rows[: chosen - k]).all()), 8
    )
    return np.where(np.arange(len(rows)) < -(-chosen // size) * size, SELECTION, ESTIMATE)


def _sampling_record(content: Data, state: Any) -> Data:
    progress = content["progress"]
    if state is None:
        # It was still looking for starts, which it does again.
        seen = _marked(np.concatenate([[], *progress["replay"]]))
        evaluations, failures = np.add(
            progress["sunk"], [len(seen), (seen[:, 1] > 0).sum()]
        ).tolist()
        counts = {"evaluations": evaluations, "failures": failures, "nans": 0, "infeasible": 0}
        return {"counts": counts, "is_blank": len(seen) == 0}
    space, record = state["space"], state["record"]
    layout = {"variables": space["variables"], "packed": True, "dtype": "uint8"}

    def points(positions: Data | Array) -> Array:
        if not space["lower"]:
            return _core.to_matrix(positions, layout) if isinstance(positions, dict) else positions
        if isinstance(positions, dict):
            positions = np.frombuffer(positions["genes"]).reshape(-1, positions["variables"])
        return _core.points_at(positions.copy(), space)

    counts = {name: state[name] for name in ("evaluations", "failures")}
    migrated = {
        "counts": counts | {"nans": 0, "infeasible": 0},
        "current": points(state["ensemble"]["positions"])[: state["ensemble"]["chains"]],
        "thin": progress["thin"],
        "is_warmup_cut": progress["warmup_cut"] is not None,
    }
    if progress["phase"] == "draw":
        densities, moves = np.frombuffer(record["densities"]), record["moves"]
        migrated["draws"] = {
            "points": points(record["positions"]),
            "densities": densities,
            "moves": moves,
        }
    if progress["witness"]:
        point = points(progress["witness"][0])
        genes = (
            point
            if space["lower"]
            else np.frombuffer(_core.to_points(point, layout)["genes"], np.uint64)[None]
        )
        migrated["best"] = _table(genes, np.array([[progress["witness"][1], 0.0]]))
    return migrated
