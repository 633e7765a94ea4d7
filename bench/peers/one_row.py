"""The mean cost of a call on one row of `clicks`, timed inside the process: CALL FILE four|all.

The mean is over all the rows, so that it shows a cost that grows with the levels.
Each tool is imported only by its own call.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

FOUR_COLUMNS = ["count0", "count1", "token0", "token3"]
WARM_UP_ROWS = 100

Row = dict[str, Any]
# A call, and what it is given for each row. Making those arguments is not timed.
Calls = tuple[Callable[..., object], list[tuple[Any, ...]]]


def _rows(table: pa.Table) -> list[tuple[Row, int]]:
    return list(zip(table.drop_columns("label").to_pylist(), table["label"].to_pylist(), strict=True))


def streamlin_score(table: pa.Table) -> Calls:
    import streamlin

    return streamlin.fit(table, target="label").predict_proba, [(row,) for row, _ in _rows(table)]


def streamlin_learn(table: pa.Table) -> Calls:
    import streamlin

    trainer = streamlin.Trainer(target="label")
    # The first rows name the columns and show both classes.
    trainer.partial_fit(table.slice(0, WARM_UP_ROWS))

    def call(row: Row, labelled: Row) -> None:
        trainer.predict_proba(row)
        trainer.partial_fit(labelled)

    return call, [(row, row | {"label": label}) for row, label in _rows(table)]


def sklearn_score(table: pa.Table) -> Calls:
    import pandas as pd
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import scale

    x = scale(pd.get_dummies(table.drop_columns("label").to_pandas()).fillna(0).to_numpy(float))
    return LogisticRegression().fit(x, table["label"].to_numpy()).predict_proba, [(row[None].copy(),) for row in x]


def river_learn(table: pa.Table) -> Calls:
    from river import linear_model, preprocessing

    scaler, model = preprocessing.StandardScaler(), linear_model.LogisticRegression()

    def call(row: Row, label: int) -> None:
        # Naming the levels here is far quicker than River's OneHotEncoder, and the scaler would blow up rare ones.
        features = {name: value for name, value in row.items() if isinstance(value, int)}
        scaler.learn_one(features)
        features = scaler.transform_one(features)
        features.update({f"{name}={value}": 1 for name, value in row.items() if isinstance(value, str)})
        model.predict_proba_one(features)
        model.learn_one(features, bool(label))

    return call, _rows(table)


CALLS = {make.__name__: make for make in [streamlin_score, streamlin_learn, sklearn_score, river_learn]}


def microseconds(call: Callable[..., object], arguments: list[tuple[Any, ...]]) -> float:
    for given in arguments[:WARM_UP_ROWS]:
        call(*given)
    start, timed = time.perf_counter(), arguments[WARM_UP_ROWS:]
    for given in timed:
        call(*given)
    return (time.perf_counter() - start) / len(timed) * 1e6


if __name__ == "__main__":
    name, path, columns = sys.argv[1:]
    table = pq.read_table(path, columns=[*FOUR_COLUMNS, "label"] if columns == "four" else None)
    print(json.dumps({"microseconds": microseconds(*CALLS[name](table))}))
