"""A small mixed table whose targets depend on curves and pairs."""

import warnings
from functools import cache

import numpy as np
import pandas as pd

import streamlin


@cache
def _frame(rows, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=rows),
            "income": rng.lognormal(size=rows),
            "age": rng.integers(18, 80, rows),
            "g": rng.choice(list("abc"), rows),
            "h": rng.choice(["p", "q"], rows),
            "t": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 24 * 700, rows), "h"),
        }
    )
    score = np.sin(2 * frame.x) + 0.5 * np.log(frame.income) + (frame.g == "b") * frame.x
    frame["amount"] = score + rng.normal(size=rows)
    frame["y"] = (score + rng.logistic(size=rows) > 0).astype(int)
    frame["kind"] = np.digitize(score + rng.logistic(size=rows), [-0.7, 0.7])
    return frame


def frame_of(rows=1500, target="y", seed=0):
    """Of the targets `y` (two classes), `kind` (three) and `amount` (a number), the one asked for is called y."""
    frame = _frame(rows, seed)
    return frame.drop(columns=["amount", "y", "kind"]).assign(y=frame[target])


def terms_of(model):
    return {term.name: term for term in model._fitted.design.terms}


def model_of(trainer):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", streamlin.StreamlinWarning)
        return trainer.model()
