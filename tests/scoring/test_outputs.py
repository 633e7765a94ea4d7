import csv
import io
import sys

import numpy as np
import pyarrow as pa
import pyarrow.csv as pacsv
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest

from streamlin import DataError, StreamlinError, UsageError
from streamlin.options import RunOptions
from streamlin.runners.dask.local_cluster import local_cluster
from streamlin.scoring.outputs import write_coordinates, write_predictions
from streamlin.sources import open_source
from tests.model.building import Heard, made

READERS = {
    "out.parquet": pq.read_table,
    "OUT.CSV": pacsv.read_csv,
    "out.csv.gz": pacsv.read_csv,
    "out.tsv": lambda path: pacsv.read_csv(path, parse_options=pacsv.ParseOptions(delimiter="\t")),
    "out.arrow": feather.read_table,
    "parts/": pq.read_table,
}
AWKWARD = [
    "=1+1",
    "+cmd",
    "-2+3",
    "@SUM(A1)",
    "\t=1",
    " =1",
    "a;=1",
    'say "hi", twice',
    "two\nlines",
    "-5",
    "-",
    "東京",
]
NEUTRALISED = [*(f"'{text}" for text in AWKWARD[:6]), *AWKWARD[6:]]


def written(model, data, output, write=write_predictions, run=None, heard=None, **options):
    with open_source(data) as source:
        return write(model._fitted, source, run or RunOptions(), heard or Heard(), output and str(output), **options)


@pytest.mark.parametrize("name", READERS)
def test_every_format_holds_the_same_rows(table, churn, name, tmp_path):
    heard = Heard()
    assert written(churn, table, f"{tmp_path}/{name}", keep=["id"], heard=heard) == heard.rows == 600
    found = READERS[name](tmp_path / name)
    assert found.column_names == ["id", "prediction", "p_no", "p_yes"]
    assert found["id"].equals(table["id"])
    assert found["prediction"].to_pylist() == churn.predict(table).tolist()
    np.testing.assert_array_equal(found["p_yes"], churn.predict_proba(table)[:, 1])
    assert [entry.name for entry in tmp_path.iterdir()] == [name.rstrip("/")]


@pytest.mark.parametrize("name", READERS)
def test_no_rows_still_give_the_columns(table, churn, name, tmp_path):
    assert written(churn, table.slice(0, 0), f"{tmp_path}/{name}") == 0
    assert READERS[name](tmp_path / name).column_names == ["prediction", "p_no", "p_yes"]


def test_coordinates_and_numbers_go_to_standard_output(table, plans, spending, capsysbinary):
    written(plans, table, None, write_coordinates, keep=["plan"], components=1)
    found = pacsv.read_csv(io.BytesIO(capsysbinary.readouterr().out))
    assert found.column_names == ["plan", "ld1"]
    np.testing.assert_array_equal(found["ld1"], plans.transform(table, 1)[:, 0])
    written(spending, table, None)
    found = pacsv.read_csv(io.BytesIO(capsysbinary.readouterr().out))
    assert found.to_pydict() == {"prediction": spending.predict(table).tolist()}


def test_formulas_are_neutralised_in_csv_and_verbatim_in_parquet(tmp_path):
    model = made([1], classes=("=no", "yes"), model="perceptron")
    data = {"x0": [-1.5] * 13, "=note": pa.array([*AWKWARD, None]).dictionary_encode()}
    for name in ("out.csv", "out.parquet"):
        written(model, data, tmp_path / name, keep=["=note"])
    with open(tmp_path / "out.csv", newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=note", "prediction", "score"]
    assert rows == [[text, "'=no", "-1.5"] for text in [*NEUTRALISED, ""]]
    assert '"a;=1"' in (tmp_path / "out.csv").read_text(encoding="utf-8")
    assert pq.read_table(tmp_path / "out.parquet")["=note"].to_pylist() == [*AWKWARD, None]


@pytest.mark.parametrize(("terminal", "shown"), [(True, rb"\x1b[31mred"), (False, b"\x1b[31mred")])
def test_a_terminal_is_shown_control_characters(terminal, shown, monkeypatch):
    stdout = io.TextIOWrapper(io.BytesIO())
    stdout.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stdout", stdout)
    written(made([1], classes=("\x1b[31mred", "z")), {"x0": [-1.0]}, None)
    assert stdout.buffer.getvalue().count(shown) == 2


def test_kept_cells_of_a_csv_are_copied_as_written(tmp_path):
    (tmp_path / "in.csv").write_text("id,x0,price\n007,1,1.50\n12345678901234567890123,-1,2e3\n")
    written(made([1], model="perceptron"), tmp_path / "in.csv", tmp_path / "out.csv", keep=["id", "price"])
    lines = ["id,price,prediction,score", "007,1.50,1,1", "12345678901234567890123,2e3,0,-1"]
    assert (tmp_path / "out.csv").read_text().splitlines() == lines


@pytest.mark.parametrize("name", ["out.parquet", "out.csv", "parts/"])
def test_a_late_bad_row_leaves_the_earlier_output(name, tmp_path):
    x, output = np.zeros((300_000, 1)), f"{tmp_path}/{name}"
    written(made([1]), x[:3], output)
    x[-1] = np.inf
    with pytest.raises(DataError, match="row 300,000"):
        written(made([1]), x, output)
    assert len(READERS.get(name, pacsv.read_csv)(output)) == 3
    assert len(list(tmp_path.iterdir())) == 1
    written(made([1]), x[:5], output)
    assert len(READERS.get(name, pacsv.read_csv)(output)) == 5


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("name", ["out.parquet", "out.csv"])
def test_a_full_disk_is_reported(table, churn, name, tmp_path):
    (tmp_path / name).symlink_to("/dev/full")
    with pytest.raises(StreamlinError, match="No space left"):
        written(churn, table, tmp_path / name)


@pytest.mark.parametrize(
    ("name", "keep", "message"),
    [
        ("in.parquet", [], "is an input"),
        ("absent/out.csv", [], "does not exist"),
        ("out.xlsx", [], "End it in .parquet"),
        ("", [], "holds an input"),
        ("notes", [], "holds other files"),
        ("out.csv", ["tags"], "CSV cannot hold column 'tags'"),
    ],
)
def test_a_bad_output_is_refused_before_any_row_is_read(name, keep, message, tmp_path):
    pq.write_table(pa.table({"x0": [1.0], "tags": [[1]]}), tmp_path / "in.parquet")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "mine.txt").touch()
    heard = Heard()
    with pytest.raises(UsageError, match=message):
        written(made([1]), tmp_path / "in.parquet", tmp_path / name, keep=keep, heard=heard)
    assert not heard.activities
    assert len(list(tmp_path.rglob("*"))) == 3


def test_a_kept_column_that_widens_is_never_rounded(tmp_path):
    batches = [{"x0": [0.0], "price": [1]}, {"x0": [0.0], "price": [1.5]}]
    with pytest.raises(DataError, match=r"'price' begins as int64.*Write CSV"):
        written(made([1]), iter(batches), tmp_path / "out.parquet", keep=["price"])
    written(made([1]), iter(batches), tmp_path / "out.csv", keep=["price"])
    assert pacsv.read_csv(tmp_path / "out.csv")["price"].to_pylist() == [1, 1.5]


def test_a_cluster_writes_a_folder_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr("streamlin.scoring.outputs._PART_ROWS", 200)
    x, path, model = np.linspace(-3, 3, 1000), tmp_path / "x.parquet", made([1])
    pq.write_table(pa.table({"x0": x, "y": (np.sin(40 * x) + x > 0) * 1}), path, 100)
    with local_cluster(workers=2, threads=1) as (client, _):
        assert written(model, path, tmp_path / "out.parquet", run=RunOptions(client=client), keep=["x0"]) == 1000
        np.testing.assert_array_equal(model.predict_proba(path, client=client), model.predict_proba(path))
        assert model.evaluate(path, client=client) == model.evaluate(path)
    parts = sorted((tmp_path / "out.parquet").iterdir())
    assert len(parts) == 5
    np.testing.assert_array_equal(np.concatenate([pq.read_table(part)["x0"] for part in parts]), x)
