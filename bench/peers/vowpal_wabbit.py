"""One pass of Vowpal Wabbit over its own binary cache, which `bench.vw_cache` writes beforehand.

`dense CACHE` prints the model; `hashed|words CACHE MODEL` saves it; `evaluate CACHE MODEL` prints its log loss.
"""

import json
import sys
from pathlib import Path

from vowpalwabbit import Workspace

BITS = 22
CONSTANT_FEATURE = 11_650_396
# On scaled input plain AdaGrad beats the default update. Its rates come from trials on a tenth of the rows.
ADAGRAD = ("-b", str(BITS), "--adaptive", "--learning_rate")


def run(cache: str, *options: str) -> Workspace:
    # The Python binding starts the native reader only when `--passes` or `--data` is given.
    reading = ["--cache_file", cache, "--passes", "1"]
    return Workspace(arg_list=["--quiet", "--loss_function", "logistic", *reading, *options])


def dense(cache: str) -> None:
    workspace = run(cache, *ADAGRAD, "0.2")
    scaling = json.loads(Path(cache).with_suffix(".json").read_text())
    # A feature whose name is a number has that number as its index.
    coef = [workspace.get_weight(j) / scale for j, scale in enumerate(scaling["scale"])]
    shift = sum(c * mean for c, mean in zip(coef, scaling["mean"], strict=True))
    intercept = workspace.get_weight(CONSTANT_FEATURE % 2**BITS) - shift
    print(json.dumps({"coef": [coef], "intercept": [intercept], **_progress(workspace)}))


def hashed(cache: str, model: str) -> None:
    _train(cache, model, *ADAGRAD, "0.05")


def words(cache: str, model: str) -> None:
    _train(cache, model, "-b", str(BITS))


def _train(cache: str, model: str, *options: str) -> None:
    workspace = run(cache, *options, "--predict_only_model", "-f", model)
    print(json.dumps(_progress(workspace)))
    workspace.finish()


def evaluate(cache: str, model: str) -> None:
    workspace = run(cache, "-t", "-i", model)
    print(json.dumps({"log_loss": workspace.get_sum_loss() / workspace.get_weighted_examples()}))


def _progress(workspace: Workspace) -> dict[str, int]:
    return {"rows": round(workspace.get_weighted_examples()), "passes": 1}


if __name__ == "__main__":
    {"dense": dense, "hashed": hashed, "words": words, "evaluate": evaluate}[sys.argv[1]](*sys.argv[2:])
