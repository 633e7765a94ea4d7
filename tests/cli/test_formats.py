"""One table gives one model, however it was saved or sent."""

import gzip
import io
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import LogisticRegression

from streamlin.cli.paths import default_model_file
from tests.cli.driving import coefficients, customers, run

TABLE = customers()


def as_text(delimiter=","):
    text = io.BytesIO()
    pyarrow.csv.write_csv(TABLE, text, pyarrow.csv.WriteOptions(delimiter=delimiter))
    return text.getvalue()


def as_stream():
    stream = io.BytesIO()
    with pa.ipc.new_stream(stream, TABLE.schema) as writer:
        writer.write_table(TABLE, max_chunksize=64)
    return stream.getvalue()


WRITERS = {
    "t.csv": lambda path: path.write_bytes(as_text()),
    "T.CSV": lambda path: path.write_bytes(b"\xef\xbb\xbf" + as_text(";").replace(b"\n", b"\r\n")),
    "t.tsv.gz": lambda path: path.write_bytes(gzip.compress(as_text("\t"))),
    "t.feather": lambda path: pyarrow.feather.write_feather(TABLE, path),
    "t.arrows": lambda path: path.write_bytes(as_stream()),
    "by_label": lambda path: pq.write_to_dataset(TABLE, path, ["churned"]),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("options", ["--tol 1e-8", "--model lda"])
def test_every_format_gives_the_same_model(name, options):
    WRITERS[name](Path(name))
    for data in ("data.parquet", name):
        run(f"fit {data} --target churned --exclude id {options} -o {data}.model")
    assert coefficients(f"{name}.model") == pytest.approx(coefficients("data.parquet.model"), abs=1e-7)


def test_libsvm_and_parquet_give_the_in_memory_model_when_neither_is_standardised():
    random = np.random.default_rng(1)
    x = (random.normal(size=(400, 3)) * (random.random((400, 3)) < 0.6)).round(3)
    y = (random.logistic(size=400) < x @ [1, -2, 0.5]).astype(int)
    dump_svmlight_file(x, y, "t.svm", zero_based=False)
    pq.write_table(pa.table([*x.T, y], ["f1", "f2", "f3", "label"]), "t.parquet")
    oracle = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(x, y)
    expected = dict(zip(["f1", "f2", "f3", "intercept"], [*oracle.coef_[0], *oracle.intercept_], strict=True))
    for data in ("t.svm", "t.parquet"):
        run(f"fit {data} --no-standardize --tol 1e-8")
        assert coefficients("t.streamlin") == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("content", [as_text(), gzip.compress(as_text()), as_stream()], ids=["csv", "gzip", "arrow"])
@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
def test_standard_input_feeds_a_solver_of_many_passes_and_leaves_no_spool(content, solver, folder, monkeypatch):
    (folder / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder / "temporary"))
    run(f"fit data.parquet --solver {solver}")
    run(f"fit - --solver {solver}", stdin=content)
    assert coefficients("stdin.streamlin") == pytest.approx(coefficients("data.streamlin"), abs=1e-3)
    assert not any((folder / "temporary").iterdir())


def test_text_scores_like_its_parquet_twin(model):
    assert run(f"predict {model} -", stdin=as_text()).stdout == run(f"predict {model} data.parquet").stdout


@pytest.mark.parametrize(
    ("location", "stem"),
    [
        ("some/where/train.parquet", "train"),
        ("train.v2.csv.gz", "train.v2"),
        ("part.snappy.parquet", "part"),
        ("a9a", "a9a"),
        ("logs/**/*.parquet", "logs"),
        ("logs/part-*.csv", "part"),
        ("s3://bucket/clicks/", "clicks"),
        ("s3://bucket/clicks.parquet?region=x", "clicks"),
        ("-", "stdin"),
        ("/dev/fd/63", "stdin"),
    ],
)
def test_the_model_is_named_after_the_data(location, stem):
    assert default_model_file(location) == f"{stem}.streamlin"
