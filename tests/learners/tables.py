"""A messy table, and its design matrix worked out with pandas alone."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from streamlin.sources import Source, Split, open_source


def messy(rows=1500, classes=2, seed=0):
    rng = np.random.default_rng(seed)
    base = rng.normal(size=(rows, 3)) @ np.array([[1, 0.7, 0.2], [0, 0.7, 0.5], [0, 0, 0.8]])
    city = rng.choice(["Oslo", "Lima", "Kyiv", "Pune"], rows, p=[0.5, 0.3, 0.1, 0.1])
    signal = np.column_stack([base, city == "Lima", city == "Kyiv"]) @ rng.normal(size=(5, classes)) * 0.7
    frame = pd.DataFrame(
        {
            "a": 50 + 10 * base[:, 0],
            "b": np.where(rng.random(rows) < 0.1, np.nan, 0.01 * base[:, 1]),
            "city": city,
            "c": base[:, 2],
            "flag": rng.random(rows) < 0.3,
            "y": (signal + rng.gumbel(size=signal.shape)).argmax(axis=1),
        }
    )
    return frame.sort_values("y", ignore_index=True)


def encoded(frame, references=False, like=None):
    """The features under their names, and the unit in which the penalty measures each."""
    like = frame if like is None else like
    columns = {"a": frame.a, "b": frame.b.fillna(like.b.mean()), "b:missing": frame.b.isna()}
    for level in sorted(like.city.unique())[references:]:
        columns[f"city={level}"] = frame.city == level
    matrix = pd.DataFrame({**columns, "c": frame.c, "flag": frame.flag}).astype(float)
    spreads = {"a": like.a, "b": like.b.fillna(like.b.mean()), "c": like.c}
    return matrix, np.array([spreads[name].std(ddof=0) if name in spreads else 1 for name in matrix])


def picked(model, names, values=None):
    return (model.coef_ if values is None else values)[:, [model.feature_names_.index(name) for name in names]]


def written(path, frame, group_rows):
    pq.write_table(pa.Table.from_pandas(frame, preserve_index=False), path, row_group_size=group_rows)
    return path


class _CountedSplit(Split):
    def __init__(self, inner, source):
        super().__init__(origin=inner.origin, part=inner.part, first_row=inner.first_row, rows=inner.rows)
        vars(self).update(inner=inner, source=source)

    def read(self, columns, batch_rows):
        for batch in self.inner.read(columns, batch_rows):
            self.source.batches.append(batch.num_rows)
            yield batch


class CountingSource(Source):
    """Counts the rows that scans read. A look at the first rows, to learn the columns, is not a scan."""

    def __init__(self, data):
        self.inner, self.batches = open_source(data), []
        self.name, self.schema, self.head = self.inner.name, self.inner.schema, self.inner.head
        self.splits = [_CountedSplit(split, self) for split in self.inner.splits]
