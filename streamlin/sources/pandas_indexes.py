"""Rows are paired by position. Where pandas' indexes pair them otherwise, the user is told."""

import inspect
import warnings
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from streamlin.errors import StreamlinWarning
from streamlin.sources.vectors import library_of


def indexes_of(given: Mapping[str, Any]) -> dict[str, Any]:
    """The index of each Series or DataFrame among these values."""
    indexed = (name for name, values in given.items() if hasattr(values, "iloc") and "pandas" in library_of(values))
    return {name: given[name].index for name in indexed}


def stored_index(table: pa.Table) -> Any:
    """The index of the data frame that this table was made from, or None if it has none."""
    import pandas as pd

    levels = []
    for level in (table.schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(level, dict):
            levels.append(pd.RangeIndex(level["start"], level["stop"], level["step"]))
        elif level in table.schema.names:
            levels.append(pd.Index(table[level].to_pandas()))
    if len(levels) > 1:
        return pd.MultiIndex.from_arrays(levels)
    return levels[0] if levels else None


def _was_reset(index: Any, other: Any) -> bool:
    """Whether `index` just numbers the rows, while `other` has labels that are no reordering of those numbers."""
    import pandas as pd

    return bool(index.equals(pd.RangeIndex(len(index))) and (other.nlevels > 1 or not other.isin(index).all()))


def compare_indexes(indexes: Mapping[str, Any]) -> None:
    """Warn if two of them disagree. Unequal lengths are an error, which is left to the caller."""
    named = list(indexes.items())
    for at, (name, index) in enumerate(named):
        # The index before it stands for all earlier ones, and the first is compared in case that one was reset.
        for earlier_name, earlier in dict(named[:at][:1] + named[:at][-1:]).items():
            if len(index) != len(earlier) or index.equals(earlier):
                continue
            if not (_was_reset(index, earlier) or _was_reset(earlier, index)):
                warn_of_indexes(earlier_name, name)
                return


def warn_of_indexes(first: str, second: str) -> None:
    level = 1
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("streamlin."):
        frame = frame.f_back
        level += 1
    warnings.warn(
        f"The pandas indexes of {first} and {second} differ, and their rows are paired by position. To pair them "
        "by index, reorder one with .loc[other.index]; if the order is right, use .reset_index(drop=True) on both.",
        StreamlinWarning,
        stacklevel=level,
    )
