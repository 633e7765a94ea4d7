"""LightGBM in memory, on its own categorical columns: `defaults|early FILE MODEL`, or `evaluate FILE MODEL`."""

import sys

import numpy as np
from lightgbm import LGBMClassifier, early_stopping

from bench.peers.common import CORES
from bench.peers.frames import evaluate, load_frame, save

VALIDATION_SHARE = 0.15


def defaults(data: str, out: str) -> None:
    x, y = load_frame(data)
    model = LGBMClassifier(n_jobs=CORES, verbose=-1).fit(x, y)
    save(model, out, len(y), model.n_iter_)


def early(data: str, out: str) -> None:
    """Takes smaller steps, for as long as they help on a random share of the training rows."""
    x, y = load_frame(data)
    kept_back = np.random.default_rng(0).random(len(y)) < VALIDATION_SHARE
    model = LGBMClassifier(n_estimators=5_000, learning_rate=0.05, n_jobs=CORES, verbose=-1)
    stopping = early_stopping(50, verbose=False)
    model.fit(x[~kept_back], y[~kept_back], eval_X=x[kept_back], eval_y=y[kept_back], callbacks=[stopping])
    save(model, out, len(y), model.best_iteration_)


if __name__ == "__main__":
    {"defaults": defaults, "early": early, "evaluate": evaluate}[sys.argv[1]](*sys.argv[2:])
