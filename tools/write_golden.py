"""Write the golden files of the current format: python -m tools.write_golden

A released version's folder is never written again. tests/storage/test_golden.py opens every version's.
"""

import json
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import streamlin
from streamlin import storage
from streamlin.learners.training import train
from streamlin.listener import Listener
from streamlin.options import FitOptions, RunOptions, take
from streamlin.read_options import ReadOptions
from streamlin.sources import open_source
from streamlin.sources.base import SPARSE_TYPE
from streamlin.storage import schema
from streamlin.terms import KINDS

GOLDEN = Path(__file__).parents[1] / "tests" / "golden"
SCORED_ROWS, TRAINER_ROWS = 8, 200
# Enough copies of the table that a pass has several tasks, and a checkpoint can fall between them.
COPIES = 3000

EVERY_KIND = ["age", "member", "city", "seen", "embedding"]
TERMS = (
    "log(age), clip(age / weight, 0, 50), curve(age, knots=5), bins(age, 30, 50), bins(prior, n=3), days(seen), "
    "category(city, reference='Oslo', min_rows=85), month(seen), weekday(seen):member, curve(age, knots=3):city"
)
MODELS = {
    "logistic": {"target": "spend > 50", "features": EVERY_KIND, "weight": "weight", "holdout": 0.2},
    "softmax": {"target": "plan", "features": ["age", "city"], "alpha": 0},
    "lasso-path": {"target": "plan", "features": ["age", "city"], "alpha": "auto", "l1_ratio": 1},
    "lda": {"target": "plan", "features": ["age", "city", "embedding"], "model": "lda", "shrinkage": "auto"},
    "least-squares": {"target": "plan", "features": ["age", "city"], "model": "least-squares"},
    "linear": {"target": "spend", "features": ["age", "city"], "model": "linear"},
    "hashed-sgd": {"target": "plan", "features": ["age", "city"], "solver": "sgd", "hash": "city", "hash_bits": 4},
    "perceptron": {"target": "plan", "features": ["age", "city"], "model": "perceptron"},
    "terms": {"target": "spend > 50", "features": ["member"], "terms": TERMS},
    "bags": {"target": "plan", "features": ["tags", "counts", "readings"], "terms": "words(note, ngrams=2), tags:city"},
    "hashed-product": {"target": "plan", "features": ["city"], "terms": "city:member", "hash": "city", "hash_bits": 4},
    "auto": {"target": "spend", "features": ["age", "city", "member"], "model": "linear", "terms": "auto"},
    "clustered": {
        "target": "spend > 50 and not plan in ('basic')",
        "features": ["age", "city"],
        "where": "age is null or age > 20",
        "group": "household",
        "offset": "prior",
        "holdout": 0.2,
        "alpha": 0,
    },
    "fading": {"target": "plan", "features": ["age", "city"], "solver": "sgd", "half_life": 100},
}
SMALL = {"target": "plan", "features": ["age", "city"]}
LINEAR = MODELS["linear"]
# With how many copies of the first rows each is fed: an online trainer holds its first 10,000 rows.
TRAINERS = {
    "lda": (SMALL | {"model": "lda"}, 1),
    "linear": (LINEAR, 1),
    "sgd-holding": (SMALL, 1),
    "sgd": (SMALL, 60),
    "perceptron": (SMALL | {"model": "perceptron"}, 60),
    "terms-holding": (SMALL | {"terms": "curve(age, knots=4), words(note)"}, 1),
    "fading": (SMALL | {"model": "lda", "half_life": 100}, 1),
}
# With the activity that is cut short.
CHECKPOINTS = {
    "lda": (SMALL | {"model": "lda"}, "Pass 1"),
    "folds": (SMALL | {"model": "least-squares", "alpha": "auto"}, "Pass 1"),
    # With so few passes there is no survey, whose sample would make the file large.
    "newton": (SMALL | {"passes": 3}, "Pass 1"),
    "per-term": (SMALL | {"terms": "curve(age, knots=4)", "passes": 3}, "Pass 2"),
    "two-level": (SMALL | {"alpha": "per-term", "solver": "lbfgs", "target": "spend > 50"}, "Pass 2"),
    "path": (SMALL | {"alpha": "auto", "target": "spend > 50"}, "Pass 2"),
    "lbfgs": (SMALL | {"solver": "lbfgs"}, "Pass 3"),
    "sgd": (SMALL | {"solver": "sgd"}, "Training"),
    "holdout": (SMALL | {"model": "lda", "target": "spend > 50", "holdout": 0.2}, "Scoring the holdout"),
    "linear": (LINEAR, "Pass 1"),
    "linear-holdout": (LINEAR | {"holdout": 0.2}, "Scoring the holdout"),
}


def customers(rows: int = 300) -> pa.Table:
    rng = np.random.default_rng(1)
    age, city = rng.normal(45, 12, rows).round(), rng.choice(["Oslo", "Lima", "Pune"], rows)
    leaning = (age - 45) / 12 + (city == "Lima") + rng.logistic(size=rows)
    columns = {
        "age": pa.array(age, mask=np.arange(rows) % 7 == 1),
        "member": rng.random(rows) < 0.4,
        "city": pa.array(city, mask=np.arange(rows) % 11 == 2),
        "seen": pa.array(rng.integers(1.7e12, 1.73e12, rows), pa.timestamp("ms", "Europe/Oslo")),
        "embedding": pa.array(rng.normal(size=(rows, 2)).round(2).tolist()),
        "weight": rng.integers(1, 4, rows),
        "plan": np.array(["basic", "plus", "premium"])[np.digitize(leaning, [-0.5, 1])],
        "spend": (50 + 10 * leaning).round(2),
        "household": rng.integers(0, 80, rows),
        "prior": rng.normal(scale=0.3, size=rows).round(2),
        "note": [" ".join(rng.choice(["Late", "refund", "très", "good", "call"], 3)) for _ in range(rows)],
        "tags": [rng.choice(["sale", "new", "gift"], row % 3, replace=False).tolist() for row in range(rows)],
        "counts": pa.array([[("ab"[row % 2], row % 5 / 2)] for row in range(rows)], pa.map_(pa.string(), pa.float64())),
        "readings": pa.array([[(1 + row % 4, row % 7 / 4)] for row in range(rows)], SPARSE_TYPE),
    }
    return pa.table(columns)


def repeated(table: pa.Table, copies: int) -> pa.Table:
    return table.take(np.tile(np.arange(len(table)), copies))


def stored_tags() -> list[str]:
    return [*schema.RECORDS, *(f"term.{kind}" for kind in KINDS)]


class StopHalfway(Listener):
    def __init__(self, activity: str) -> None:
        self.activity, self.left = activity, float("inf")

    def begin(self, activity: str, rows: int | None) -> None:
        self.left = rows / 2 if activity == self.activity else float("inf")

    def advance(self, rows: int) -> None:
        self.left -= rows
        if self.left < 0:
            raise KeyboardInterrupt


def cut_short(data: pa.Table, options: dict, activity: str, path: Path) -> None:
    run = RunOptions(threads=1, checkpoint=path, checkpoint_every=0)
    with suppress(KeyboardInterrupt), open_source(data, None, read=ReadOptions()) as source:
        train(source, take(FitOptions, dict(options)), run, StopHalfway(activity))
        raise SystemExit(f"{path.name}: the fit never came to {activity!r}")


def write(folder: Path) -> None:
    table = customers()
    pq.write_table(table, folder / "data.parquet")
    table, files = pq.read_table(folder / "data.parquet"), {}

    def facts(model: streamlin.Model) -> dict:
        scores = model.decision_function(table.slice(0, SCORED_ROWS))
        holdout = model._fitted.report.holdout or {}
        figures = {name: value for name, value in holdout.items() if isinstance(value, int | float)}
        return {"features": list(model.feature_names_), "scores": scores.tolist(), "holdout": figures}

    for name, options in MODELS.items():
        model = streamlin.fit(table, **options)
        model.save(folder / f"{name}.model")
        files[f"{name}.model"] = facts(model)
    for name, (options, copies) in TRAINERS.items():
        trainer = streamlin.Trainer(**options).partial_fit(repeated(table.slice(0, TRAINER_ROWS), copies))
        trainer.save(folder / f"{name}.trainer")
        files[f"{name}.trainer"] = facts(trainer.partial_fit(table.slice(TRAINER_ROWS)).model())
    for name, (options, activity) in CHECKPOINTS.items():
        cut_short(repeated(table, COPIES), options, activity, folder / f"{name}.checkpoint")
        files[f"{name}.checkpoint"] = facts(streamlin.fit(repeated(table, COPIES), **options)) | {"options": options}
    records = {tag: list(schema.attributes_of(tag)) for tag in stored_tags()}
    lines = ",\n".join(
        f"{json.dumps(name)}: {json.dumps(each)}" for name, each in {"records": records, **files}.items()
    )
    (folder / "expected.json").write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")


def main() -> None:
    folder = GOLDEN / f"format-{storage.FORMAT_VERSION}"
    if folder.exists():
        raise SystemExit(f"{folder} exists. Raise FORMAT_VERSION rather than replace released files.")
    warnings.simplefilter("ignore", streamlin.StreamlinWarning)
    with tempfile.TemporaryDirectory(dir=GOLDEN.parent) as scratch:
        (unfinished := Path(scratch) / folder.name).mkdir()
        write(unfinished)
        GOLDEN.mkdir(exist_ok=True)
        unfinished.rename(folder)


if __name__ == "__main__":
    main()
