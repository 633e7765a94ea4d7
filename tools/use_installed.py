"""What check_wheel.py runs in its clean environment: a first session with streamlin, and then each extra."""

import json
import os
import sqlite3
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import streamlin

COMMAND = Path(sysconfig.get_path("scripts")) / "streamlin"
ESTIMATOR = """
try:
    from streamlin.sklearn import LogisticRegression
except ImportError as error:
    raise SystemExit(str(error))
assert LogisticRegression().fit([[0], [1], [2], [3]], [0, 0, 1, 1]).predict([[3]]) == [1]
"""
# Each extra, a command that needs it, and the file that the command writes.
USES = {
    "sklearn": ([sys.executable, "-I", "-c", ESTIMATOR], None),
    "report": ([COMMAND, "evaluate", "data.streamlin", "data.parquet", "--report", "r.html"], "r.html"),
    "onnx": ([COMMAND, "export", "data.streamlin", "--to", "onnx", "-o", "m.onnx"], "m.onnx"),
}


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout


def check_package() -> None:
    home = Path(streamlin.__file__).resolve().parent
    assert home.is_relative_to(Path(sys.prefix).resolve()), f"streamlin was imported from {home}"
    assert (home / "py.typed").is_file(), "py.typed is not installed"
    assert streamlin.__version__ in output_of(COMMAND, "--version")
    assert "logistic" in output_of(COMMAND, "demo").lower()


def check_fit_and_predict() -> None:
    random = np.random.default_rng(0)
    x, city = random.normal(size=2000), random.choice(["Oslo", "Lima"], 2000)
    y = x + (city == "Oslo") + random.normal(scale=0.1, size=2000) > 0.5
    pq.write_table(pa.table({"x": x, "city": city, "y": y}), "data.parquet")

    assert json.loads(output_of(COMMAND, "fit", "data.parquet", "--json"))["converged"]
    output_of(COMMAND, "predict", "data.streamlin", "data.parquet", "-o", "scored.parquet")
    predicted = pq.read_table("scored.parquet")["prediction"].to_pylist()
    assert np.mean(predicted == y) > 0.95
    assert streamlin.load("data.streamlin").predict("data.parquet").tolist() == predicted

    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE data (x, city)")
    database.executemany("INSERT INTO data VALUES (?, ?)", zip(x.tolist(), city.tolist(), strict=True))
    query = output_of(COMMAND, "export", "data.streamlin", "--to", "sql", "--dialect", "sqlite")
    assert [row[0] for row in database.execute(query)] == predicted


def check_extras(installed: bool) -> None:
    for extra, (command, written) in USES.items():
        result = subprocess.run(command, capture_output=True, encoding="utf-8")
        said = f"{extra}: status {result.returncode}\n{result.stderr}"
        assert (result.returncode == 0) == installed, said
        assert "Traceback" not in result.stderr, said
        assert installed or f"[{extra}]" in result.stderr, said
        assert written is None or Path(written).exists() == installed, said


if __name__ == "__main__":
    installed = {"--with-extras": True, "--without-extras": False}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        check_package()
        check_fit_and_predict()
        check_extras(installed)
        os.chdir(sys.prefix)
