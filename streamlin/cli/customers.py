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
_INTERCEPT = -0.5
# Log-odds of churning, under the names that a model gives its features. The first plan is the reference.
TRUTH = {
    "months": -0.05, "bill": 0.012, "complaints": 0.6, "autopay": -0.9, "shoe_size": 0.0,
    "plan=plus": -0.4, "plan=premium": -1.1,
}  # fmt: skip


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
    columns: dict[str, np.ndarray] = {
        "months": random.integers(1, 73, rows, dtype=np.int32),
        "bill": (30 + 25 * plans + 8 * random.standard_normal(rows)).astype(np.float32),
        "complaints": random.poisson(0.7, rows).astype(np.int32),
        "autopay": random.random(rows) < 0.4,
        "shoe_size": random.integers(35, 48, rows, dtype=np.int32),
    }
    features = columns | {f"plan={plan}": plans == code for code, plan in enumerate(_PLANS)}
    log_odds = _INTERCEPT + sum(effect * features[name] for name, effect in TRUTH.items())
    table = {name: to_arrow(values) for name, values in columns.items()}
    table["plan"] = pa.DictionaryArray.from_arrays(to_arrow(plans), levels_to_arrow(_PLANS))
    table[TARGET] = to_arrow(random.logistic(size=rows) < log_odds)
    return pa.table(table)
