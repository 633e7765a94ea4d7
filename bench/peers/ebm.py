"""InterpretML's explainable boosting machine with its defaults, on every core: `fit|evaluate FILE MODEL`."""

import sys

from interpret.glassbox import ExplainableBoostingClassifier
from joblib import parallel_config

from bench.peers.common import CORES
from bench.peers.frames import evaluate, load_frame, save


def fit(data: str, out: str) -> None:
    x, y = load_frame(data)
    # Its boosting releases the GIL, and the memory of worker processes would go uncounted.
    with parallel_config(backend="threading"):
        model = ExplainableBoostingClassifier(n_jobs=CORES).fit(x, y)
    save(model, out, len(y))


if __name__ == "__main__":
    {"fit": fit, "evaluate": evaluate}[sys.argv[1]](*sys.argv[2:])
