import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from streamlin.inspection import sample
from streamlin.inspection.findings import inspect
from streamlin.options import FitOptions, RunOptions
from streamlin.sources import open_source
from streamlin.sources.parquet import RowGroupSplit
from tests.cli.driving import answer, customers, run


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small_samples(monkeypatch):
    monkeypatch.setattr(sample, "_ROWS", (256, 1600))


def findings_of(data, **options):
    with open_source(data) as source:
        return inspect(source, FitOptions(**options), RunOptions())


def by_name(findings, key):
    return {column["name"]: column[key] for column in findings["columns"]}


@pytest.mark.parametrize("name", ["t.parquet", "t.csv"])
def test_small_data_is_counted_exactly(name):
    table = customers()
    (pq.write_table if name == "t.parquet" else pyarrow.csv.write_csv)(table, name)
    found = answer(f"inspect {name} --exclude income")
    assert (found["rows"], found["sample"]["whole"], found["guessed_target"]) == (600, True, True)
    assert list(by_name(found, "role").values()) == ["left out", "number", "excluded", "category", "category", "target"]
    assert "counts the rows" in by_name(found, "reason")["id"]
    assert by_name(found, "nulls")["age"] == table["age"].null_count
    assert by_name(found, "levels")["city"] == 3
    churned = sum(table["churned"].to_pylist())
    assert found["classes"] == [{"label": False, "rows": 600 - churned}, {"label": True, "rows": churned}]
    assert found["sorted_by"] == found["leaks"] == found["warnings"] == []
    assert "sample" not in run(f"inspect {name}").stdout


@pytest.mark.parametrize("options", ["", "--model lda", "--solver lbfgs --hash city --hash-bits 4", "--holdout 0.3"])
def test_the_plan_is_the_one_that_a_fit_follows(options):
    pq.write_table(customers(), "t.parquet")
    found = answer(f"inspect t.parquet {options}")
    fit = answer(f"fit t.parquet {options}")
    assert found["plan"]["solver"] == fit["solver"]
    assert found["plan"]["features"] == len(answer("show t.streamlin")["features"])
    assert sum(each["rows"] for each in found["classes"]) == fit["rows"]


def test_a_fit_that_would_be_refused_is_foretold():
    found = findings_of(customers().slice(0, 1), target="churned")
    assert found["plan"] is None and "one class only" in found["warnings"][0]
    pq.write_table(customers(), "t.parquet")
    assert "Raise --memory" in run("inspect t.parquet --memory 10MB").stderr


def test_no_target_is_needed():
    found = findings_of(customers().select(["city", "age", "income"]))
    assert by_name(found, "role") == {"city": "category", "age": "number", "income": "number"}
    assert found["target"] is found["plan"] is None
    assert "--target" in found["warnings"][0]


def test_the_sample_is_bounded_and_comes_from_all_over_a_sorted_file(small_samples, monkeypatch):
    table = customers(40_000).sort_by("churned")
    pq.write_table(table, "t.parquet", row_group_size=1000)
    read, counts = RowGroupSplit.read, []
    monkeypatch.setattr(
        RowGroupSplit, "read", lambda *given: (counts.append(len(batch)) or batch for batch in read(*given))
    )
    found = answer("inspect t.parquet --target churned --features income")
    assert sum(counts) == found["sample"]["rows"] == 1600
    assert (found["rows"], found["sample"]["whole"], found["sorted_by"]) == (40_000, False, ["churned"])
    assert found["classes"][1]["rows"] / 1600 == pytest.approx(np.mean(table["churned"]), abs=1 / 16)
    assert "1,600 rows from 16 places" in " ".join(run("inspect t.parquet").stdout.split())


def test_long_text_is_not_read_to_its_end(small_samples):
    text = "x,y\n" + "1.5,a\n2.5,b\n" * 5000
    assert answer("inspect -", stdin=text)["rows"] is None
    assert "more than 1,600 rows" in run("inspect -", stdin=text).stdout


def test_order_is_found_in_numbers_text_and_times():
    random = np.random.default_rng(0)
    table = {
        "falling": np.sort(random.normal(size=2000))[::-1],
        "shop": np.repeat(["c", "a", "d", "b"], 500),
        "when": np.sort(random.integers(0, 10**9, 2000)).astype("datetime64[s]"),
        "noise": random.normal(size=2000),
        "rare": random.random(2000) < 0.01,
        "constant": np.ones(2000),
        "y": random.integers(0, 2, 2000),
    }
    assert findings_of(pa.table(table))["sorted_by"] == ["falling", "shop", "when"]


@pytest.mark.parametrize("cut", [0, 2.2], ids=["balanced", "rare"])
def test_a_column_that_alone_predicts_the_target_is_named(cut):
    random = np.random.default_rng(0)
    cause = random.normal(size=8000)
    y = cause > cut
    table = {
        "cause": cause,
        "helpful": cause + random.normal(0, 0.5, 8000),
        "status": np.where(y, "closed", random.choice(["new", "open"], 8000)),
        "refund": pa.array(random.random(8000), mask=~y),
        "many": random.integers(0, 3000, 8000).astype(str),
        "y": y,
    }
    found = findings_of(pa.table(table))
    assert found["leaks"] == ["cause", "status", "refund"]
    assert sum("likely leak" in warning for warning in found["warnings"]) == 3


def test_a_leak_of_a_numeric_target():
    price, noise = np.random.default_rng(0).normal(size=(2, 2000))
    table = pa.table({"with_tax": 1.2 * price, "size": price + noise, "price": price})
    assert findings_of(table, model="linear", target="price")["leaks"] == ["with_tax"]


def test_a_category_with_too_many_levels_is_shown_as_hashed():
    rows = np.arange(24_000)
    table = pa.table({"user": (rows // 2).astype(str), "y": rows % 2})
    assert by_name(findings_of(table), "role")["user"] == "hashed"


def test_every_file_of_parquet_testing_is_inspected_or_refused_in_one_line(shared):
    refused = []
    for path in sorted((shared / "parquet-testing").glob("*.parquet")):
        result = run(f"inspect {path}", status=None)
        if result.exit_code:
            (message,) = result.output.splitlines()
            assert result.exit_code == 1 and path.name in message
            refused.append(path.stem)
        else:
            assert max(map(len, result.stdout.splitlines())) <= 80
            assert answer(f"inspect {path}")["rows"] == pq.read_table(path).num_rows
    assert refused == ["incorrect_map_schema"]


def test_the_named_target_keeps_its_role_where_a_fit_would_stop():
    table = pa.table({"text": [f"a note on case {n}" for n in range(200)], "queue": ["a", "b"] * 100})
    findings = findings_of(table, target="queue")
    assert by_name(findings, "role") == {"text": "left out", "queue": "target"}
    assert findings["plan"] is None
