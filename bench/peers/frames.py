"""A table of mixed columns in pandas, for the peers that take one, and the scoring of their saved models."""

import json
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

CALENDAR = {"month": pc.month, "weekday": pc.day_of_week, "hour": pc.hour}


def load_frame(path: str, calendar_levels: bool = False) -> tuple[pd.DataFrame, np.ndarray]:
    """X and y. Strings become categories, and a time its calendar parts, which suit trees best as numbers."""
    schema = pq.read_schema(path)
    table = pq.read_table(path, read_dictionary=[field.name for field in schema if pa.types.is_string(field.type)])
    for name in [field.name for field in schema if pa.types.is_timestamp(field.type)]:
        for part, compute in CALENDAR.items():
            values = compute(table[name]).cast(pa.int8())
            table = table.append_column(f"{name}_{part}", values.dictionary_encode() if calendar_levels else values)
        table = table.drop_columns(name)
    frame = table.to_pandas(split_blocks=True, self_destruct=True)
    labels = frame.pop("label")
    if isinstance(labels.dtype, pd.CategoricalDtype):
        labels = labels.cat.reorder_categories(sorted(labels.cat.categories)).cat.codes
    # LightGBM takes the labels of its validation rows for codes, so they must count from 0.
    return frame, (labels - labels.min()).to_numpy()


def save(model: Any, path: str, rows: int, passes: int | None = None) -> None:
    Path(path).write_bytes(pickle.dumps(model))
    print(json.dumps({"rows": rows, "passes": passes}))


def evaluate(data: str, saved: str) -> None:
    from sklearn.metrics import log_loss

    model = pickle.loads(Path(saved).read_bytes())
    x, y = load_frame(data)
    print(json.dumps({"log_loss": log_loss(y, model.predict_proba(x), labels=model.classes_)}))
