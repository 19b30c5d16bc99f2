"""Trials as the core hands them out: a table, which is a dict of arrays with a row a trial.

Every table has `ids`, `points` (floats, or bits packed into uint64), `values`, `violations`,
`statuses` and `purposes`. It has `inequalities`, `equalities`, `residuals` and a list of `info`
only if some trial does. Checkpoints hold tables, so these names and the numbers below never change.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from .. import _core
from .._types import Array, Data, Floats
from ..spaces import Space

Table: TypeAlias = Data
PENDING, COMPLETE, FAILED, CANCELLED = range(4)
PROPOSED, GIVEN, SELECTION, ESTIMATE = range(4)
_STATUSES = np.array(["pending", "complete", "failed", "cancelled", "nan"])
_PURPOSES = np.array(["search", "given", "selection", "estimate", "repeat"])


def rows_of(table: Table, space: Space, dtype: str | None = None) -> Array:
    """The points as rows of the space's own dtype, unless another is given."""
    layout = space._layout() | {"dtype": dtype or space._row_dtype}
    return _core.to_matrix({"variables": space.n, "genes": table["points"].tobytes()}, layout)


def joined(tables: list[Table]) -> Table:
    """One table from several, which may have different columns."""
    widths = {
        name: max(table[name].shape[1] for table in tables if name in table)
        for name in ("inequalities", "equalities", "residuals")
        if any(name in table for table in tables)
    }

    def padded(table: Table, name: str) -> Floats:
        column = table.get(name, np.empty((len(table["ids"]), 0)))
        return np.pad(column, [(0, 0), (0, widths[name] - column.shape[1])], constant_values=np.nan)

    names = ("ids", "points", "values", "violations", "statuses", "purposes")
    whole: Table = {name: np.concatenate([table[name] for table in tables]) for name in names}
    whole |= {name: np.concatenate([padded(table, name) for table in tables]) for name in widths}
    info = [each for table in tables for each in table.get("info", [None] * len(table["ids"]))]
    return whole | ({"info": info} if any(each is not None for each in info) else {})


def _spread(name: Any, columns: Any) -> list[tuple[Any, Any]]:
    """A named column for each variable of a matrix, or of a dict of arrays."""
    if isinstance(columns, Mapping):
        names = (key if name is None else f"{name}.{key}" for key in columns)
        parts = map(_spread, names, columns.values())
        return [column for part in parts for column in part]
    if columns.ndim == 1:
        return [(name, columns)]
    return [(f"{'x' if name is None else name}[{i}]", column) for i, column in enumerate(columns.T)]


def to_dataframe(points: Any, table: Table) -> Any:
    try:
        import pandas as pd
    except ImportError as error:
        raise ImportError("to_dataframe needs pandas: pip install 'popem[pandas]'") from error

    is_nan = np.isnan(table["values"]) & (table["statuses"] == COMPLETE)
    outputs = {"value": table["values"]}
    for name, label in ("inequalities", "constraint"), ("equalities", "equality"):
        outputs |= _spread(label, table[name]) if name in table else []
    if len(outputs) > 1:
        outputs["violation"] = np.where(table["statuses"] == COMPLETE, table["violations"], np.nan)
    outputs["status"] = _STATUSES[np.where(is_nan, -1, table["statuses"].astype(np.intp))]
    outputs["purpose"] = _PURPOSES[table["purposes"]]
    notes = [each or {} for each in table.get("info", ())]
    names = dict.fromkeys(name for each in notes for name in each)
    info = [(name, pd.Series([each.get(name) for each in notes])) for name in names]

    # A name of the user's that is taken gets a prefix, so that no column hides another.
    columns: dict[Any, Any] = {}
    for prefix, named in ("x", _spread(None, points)), ("", outputs.items()), ("info", info):
        for name, column in named:
            while prefix and (name in outputs or name in columns):
                name = f"{prefix}.{name}"
            columns[name] = column
    return pd.DataFrame(columns)
