"""Data, and scans of it in batches so small that a few thousand rows make a deep merge tree."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from streamlin.design.roles import assign_roles
from streamlin.encoding.encoder import Encoder
from streamlin.learners.training import train
from streamlin.listener import SILENT, Listener
from streamlin.options import FitOptions, RunOptions, take
from streamlin.read_options import ReadOptions
from streamlin.runners.opening import open_runner
from streamlin.runners.scan import Scan
from streamlin.sources import open_source
from streamlin.states.moments import Moments
from streamlin.storage import digest

ROWS = 12_000
BATCH_ROWS = 256
AS_FOUND = ReadOptions()
EXACT = {
    "lda": {"model": "lda"},
    "least-squares": {"model": "least-squares", "alpha": "auto"},
    "linear": {"model": "linear", "target": "b"},
    "newton": {"solver": "newton", "passes": 3},
    "lbfgs": {"solver": "lbfgs", "passes": 4},
    "gd": {"solver": "gd", "passes": 3},
    "per-term newton": {"alpha": "per-term", "passes": 3},
    "per-term lbfgs": {"alpha": "per-term", "solver": "lbfgs", "passes": 4},
    "balanced, with a holdout": {"class_weight": "balanced", "holdout": 0.2, "passes": 2},
    "alpha by validation": {"alpha": "auto", "passes": 4},
}
ONLINE = {"sgd": {"solver": "sgd", "passes": 2}, "perceptron": {"model": "perceptron", "passes": 2}}


def table(rows=ROWS, seed=0):
    """With nulls, a large offset, and a level that comes only at the end."""
    rng = np.random.default_rng(seed)
    a, b, city = rng.normal(size=rows), rng.normal(size=rows), rng.integers(0, 5, rows)
    city[-40:] = 5
    return pa.table(
        {
            "a": pa.array(a, mask=rng.random(rows) < 0.05),
            "b": 1e6 + b,
            "city": np.array(["Oslo", "Lima", "Pune", "Kobe", "Graz", "Apia"])[city],
            "y": (a - b + 0.3 * city + rng.logistic(size=rows) > 0.5).astype(int),
        }
    )


def moments_scan(source, start=Moments.empty):
    roles = assign_roles(source, FitOptions(model="lda"))
    encoder = replace(Encoder.for_training(roles.design), batch_rows=BATCH_ROWS)
    return roles.source, Scan(encoder, partial(start, encoder.layout))


def scanned(data, y=None, listener=SILENT, start=Moments.empty, **run):
    with open_source(data, y) as source, open_runner(RunOptions(**run), source) as runner:
        return runner.scan(*moments_scan(source, start), "Scanning", listener)


def bits(result):
    state = result.state
    arrays = (state.centre, state.present, state.half, state.class_sums)
    return result.tally, state.layout.keys, state.layout.classes, [array.tobytes() for array in arrays]


class Recorder(Listener):
    """Calls `then` with the rows of this scan so far, whenever they grow."""

    def __init__(self, then=lambda rows: None):
        self.then, self.steps = then, []

    def begin(self, activity, rows):
        self.steps = []

    def advance(self, rows):
        if rows:
            self.steps.append(rows)
            self.then(sum(self.steps))


def fitted(data, listener=SILENT, read=AS_FOUND, deliver=lambda models: None, **options):
    fit, run = take(FitOptions, options), take(RunOptions, options)
    assert not options
    with open_source(data, read=read) as source:
        (model,) = train(source, fit, run, listener, deliver=deliver)
    return model


def model_bits(model):
    """All that its file holds, but for the time taken and whether it was resumed."""
    report = replace(model.report, seconds=0.0, resumed=False)
    return model.theta.tolist(), digest(replace(model, report=report))
