"""A model scores data as it was trained on it, and says so where it cannot."""

from datetime import date, datetime
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamlin
from tests.cli.driving import answer, refusal, run


def write(name, header, rows):
    Path(name).write_text("".join(f"{line}\n" for line in ([header] if header else []) + list(rows)))


def numbers(rows=200):
    random = np.random.default_rng(0)
    x = random.normal(size=rows).round(2)
    return x, (x + random.logistic(size=rows) > 0).astype(int)


def test_a_model_remembers_what_its_cells_mean():
    x, y = numbers()
    cells = ["-999" if row % 7 == 0 else f"{value}%".replace(".", ",") for row, value in enumerate(x)]
    write("a.csv", "x;day;y", (f"{cells[row]};{row % 9 + 1}/{row % 3 + 1}/2024;{y[row]}" for row in range(200)))
    run("fit a.csv --na=-999 --decimal , --units % --date-format %d/%m/%Y")
    days = [date(2024, row % 3 + 1, row % 9 + 1) for row in range(200)]
    clean = {"x": np.where(np.arange(200) % 7, x, np.nan), "day": days, "y": y}
    expected = streamlin.fit(clean).evaluate(clean)["log_loss"]
    assert answer("evaluate a.streamlin a.csv")["log_loss"] == pytest.approx(expected)
    assert answer("evaluate a.streamlin a.csv --na ''")["log_loss"] > 10 * expected


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_a_missing_number_is_missing_in_arrays_and_after_a_merge(kind):
    x, y = numbers()
    write("a.csv", "x,y", (f"{-99.9 if row % 9 == 0 else x[row]},{y[row]}" for row in range(200)))
    write("b.csv", "x,y", map("{},{}".format, x, y))
    run("fit a.csv --na=-99.9 --model lda")
    run("fit b.csv --model lda")
    assert "differ in --na" in run("merge b.streamlin a.streamlin -o both.streamlin").stderr
    for model in map(streamlin.load, ["a.streamlin", "both.streamlin"]):
        scores = model.decision_function(np.array([[-99.9], [1]], kind))
        assert scores == pytest.approx(model.decision_function({"x": [None, 1.0]}))


def test_a_file_without_a_header_is_never_scored_a_column_off():
    x, y = numbers()
    write("a.csv", None, (f"{y[row]},{x[row]},{x[-row]},{row}" for row in range(200)))
    run("fit a.csv --target c1 --exclude c4")
    unlabelled = [f"{x[row]},{x[-row]},{row}" for row in range(200)]
    write("new.csv", None, unlabelled)
    assert "unclear which is which" in refusal("predict a.streamlin new.csv")
    write("new.csv", "c2,c3,c4", unlabelled)
    assert run("predict a.streamlin new.csv").stdout == run("predict a.streamlin a.csv").stdout


def test_a_null_or_unseen_level_is_said_to_be_scored_as_the_reference():
    model = streamlin.fit({"g": list("bbbccc"), "y": [0, 1, 1, 0, 0, 1]}, alpha=0)
    with pytest.warns(streamlin.StreamlinWarning, match="scored as level 'b'") as heard:
        scores = model.decision_function({"g": ["b", None, None, "z"]})
    assert scores == pytest.approx([np.log(2)] * 4, abs=1e-2)
    assert ["2 nulls" in str(each.message) for each in heard] == [False, True]


@pytest.mark.parametrize(
    ("trained", "scored", "message"),
    [
        (pa.timestamp("s", "Asia/Tokyo"), pa.timestamp("s"), "has no time zone"),
        (pa.timestamp("s"), pa.timestamp("s", "UTC"), "has a time zone"),
        (pa.timestamp("s"), pa.date32(), "midnight"),
    ],
)
def test_times_of_another_sort_get_a_warning(trained, scored, message):
    times = pa.array([datetime(2024, 1, 1 + hour // 24, hour % 24) for hour in range(200)], pa.timestamp("s"))
    model = streamlin.fit({"t": times.cast(trained), "y": numbers()[1]})
    with pytest.warns(streamlin.StreamlinWarning, match=message):
        model.predict({"t": times.cast(scored)})


def test_codes_keep_their_spelling_as_levels_and_labels():
    write("a.csv", "v,y", (f"{['1.1', '1.10', '7'][row % 3]},{['2.1', '2.10'][row % 2]}" for row in range(60)))
    model = streamlin.fit("a.csv", categorical="v")
    assert (model.feature_names_, list(model.classes_)) == (["v=1.1", "v=1.10", "v=7"], ["2.1", "2.10"])


@pytest.mark.parametrize("files", [["a.csv", "b.csv"], ["b.csv", "a.csv"]])
def test_codes_may_look_like_numbers_in_one_file_only(files):
    write("a.csv", "v,y", ["07,0", "07,1"])
    write("b.csv", "v,y", ["70,0", "70,1"])
    assert streamlin.fit(files, categorical="v").feature_names_ == ["v=07", "v=70"]


def test_a_kept_id_keeps_its_digits_among_short_ones():
    ids = [*map(str, range(199)), str(10**20 + 1)]
    write("a.csv", "id,x,y", map("{},{},{}".format, ids, *numbers()))
    run("fit a.csv --exclude id")
    run("predict a.streamlin a.csv --keep id -o out.parquet")
    assert pq.read_table("out.parquet")["id"].to_pylist() == ids


@pytest.mark.parametrize("data", ["a.csv", "-"])
@pytest.mark.parametrize("options", ["--model lda", "", "--solver sgd --holdout 0.2"])
def test_bad_rows_are_counted_aloud(data, options):
    write("a.csv", "x,y", [*map("{},{}".format, *numbers()), "1,2,3", "the end"])
    text = Path("a.csv").read_text()
    assert answer(f"fit {data} --skip-bad-rows {options} -o m", stdin=text)["skipped_rows"] == 2
    for command in ("inspect", "evaluate m", "predict m"):
        assert "Skipped 2 rows" in run(f"{command} {data} --skip-bad-rows", stdin=text).stderr
    assert "--skip-bad-rows" in refusal("predict m a.csv")
    pq.write_table(pa.table({"x": [1.0]}), "new.parquet")
    assert run("predict m new.parquet").stderr == ""


@pytest.mark.parametrize("data", ["a.csv", "-"])
@pytest.mark.parametrize("target", ["y", "rate"])
def test_inspect_goes_on_past_a_column_that_would_stop_a_fit(data, target):
    write("a.csv", "rate,day,x,y", (f"{row}%,13/01/2024,{row % 7},{row % 2}" for row in range(50)))
    found = answer(f"inspect {data} --target {target}", stdin=Path("a.csv").read_text())
    assert [column["role"] for column in found["columns"]][:3] == ["unusable", "unusable", "number"]
    assert found["plan"] is None
    assert all(option in " ".join(found["warnings"]) for option in ("--units", "--date-format"))


def test_words_between_spaces_lead_to_delimiter():
    write("a.data", None, (f"w{row % 3} {row % 7} {row % 2}" for row in range(50)))
    assert "--delimiter space" in refusal("fit a.data --target c3")
    run("fit a.data --delimiter space")
    assert answer("evaluate a.streamlin a.data")["rows"] == 50


@pytest.mark.parametrize("setting", ["", "SET default_collation = 'nocase'"])
def test_the_duckdb_export_ignores_a_collation(setting):
    model = streamlin.fit({"g": list("aaaAAA"), "y": [0, 1, 1, 0, 0, 1]})
    with duckdb.connect() as database:
        database.execute(f"{setting}; CREATE TABLE data (g TEXT COLLATE NOCASE); INSERT INTO data VALUES ('a'), ('A')")
        found = [row[-1] for row in database.execute(model.export("sql")).fetchall()]
    assert found == pytest.approx(model.predict_proba({"g": ["a", "A"]})[:, 1])


def test_bad_rows_are_counted_on_a_cluster():
    write("a.csv", "x,y", [*map("{},{}".format, *numbers()), "the end"])
    assert answer("fit a.csv a.csv --skip-bad-rows --model lda --workers 1")["skipped_rows"] == 2
