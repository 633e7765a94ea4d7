"""Synthetic customers whose churn follows a known law, so that a fit can be checked against the truth."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamlin.arrays import levels_to_arrow, to_arrow

TARGET = "churned"
_GROUP_ROWS = 125_000
_PLANS = ("basic", "plus", "premium")
_COMPLAINT_EFFECTS = np.array([0.1, 0.5, 1.0])  # by plan
LAW = (
    "Churn is high at first and again when the contract ends, at 24 months. Complaints count for more on dearer "
    "plans. The bill acts in a straight line, and the shoe size not at all."
)
# The months, plan and complaints of a few customers who show the curve and the pair.
_EXAMPLES = [(2, 0, 0), (14, 0, 0), (24, 0, 0), (60, 0, 0), (60, 0, 3), (60, 2, 0), (60, 2, 3)]

Columns = dict[str, np.ndarray]


def write_customers(path: Path, rows: int, on_rows: Callable[[int], None]) -> None:
    random = np.random.default_rng(0)
    schema = customers(random, 1).schema
    with pq.ParquetWriter(path, schema, use_dictionary=["plan"], write_statistics=False) as writer:
        for start in range(0, rows, _GROUP_ROWS):
            table = customers(random, min(_GROUP_ROWS, rows - start))
            writer.write_table(table)
            on_rows(table.num_rows)


def customers(random: np.random.Generator, rows: int) -> pa.Table:
    plans = random.choice(len(_PLANS), rows, p=[0.5, 0.3, 0.2]).astype(np.int32)
    columns: Columns = {
        "months": random.integers(1, 73, rows, dtype=np.int32),
        "bill": (_usual_bill(plans) + 8 * random.standard_normal(rows)).astype(np.float32),
        "complaints": random.poisson(0.7, rows).astype(np.int32),
        "autopay": random.random(rows) < 0.4,
        "shoe_size": random.integers(35, 48, rows, dtype=np.int32),
        "plan": plans,
    }
    return _table(columns | {TARGET: random.logistic(size=rows) < _log_odds(columns)})


def examples() -> tuple[pa.Table, np.ndarray]:
    """Return a few customers, and the true chance that each churns."""
    months, plans, complaints = np.array(_EXAMPLES, np.int32).T.copy()
    columns: Columns = {
        "months": months,
        "bill": _usual_bill(plans),
        "complaints": complaints,
        "autopay": np.zeros(len(plans), bool),
        "shoe_size": np.full(len(plans), 41),
        "plan": plans,
    }
    return _table(columns), 1 / (1 + np.exp(-_log_odds(columns)))


def _usual_bill(plans: np.ndarray) -> np.ndarray:
    return 30.0 + 25 * plans


def _log_odds(columns: Columns) -> np.ndarray:
    months, plans = columns["months"], columns["plan"]
    curve = 2 * np.exp(-months / 8) + 1.5 * np.exp(-(((months - 24) / 4) ** 2))
    pair = _COMPLAINT_EFFECTS[plans] * columns["complaints"]
    return -2.2 + curve + pair + 0.012 * columns["bill"] - 0.5 * plans - 0.9 * columns["autopay"]


def _table(columns: Columns) -> pa.Table:
    table = {name: to_arrow(values) for name, values in columns.items()}
    table["plan"] = pa.DictionaryArray.from_arrays(table["plan"], levels_to_arrow(_PLANS))
    return pa.table(table)
