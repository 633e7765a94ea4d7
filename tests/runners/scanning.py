"""Data, and scans of it in batches so small that a few thousand rows make a deep merge tree."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from streamlin.features.encoder import Encoder
from streamlin.features.roles import assign_roles
from streamlin.listener import SILENT, Listener
from streamlin.options import FitOptions, RunOptions
from streamlin.runners.opening import open_runner
from streamlin.runners.scan import Scan
from streamlin.sources import open_source
from streamlin.states.moments import Moments

ROWS = 12_000
BATCH_ROWS = 256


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
