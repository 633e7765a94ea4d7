"""JSON Lines. Spans are made tiny, so that a few lines pass through both ways of parsing."""

import gzip
import io
import json
import pickle
import sys
from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamlin
from streamlin.errors import DataError, UsageError
from streamlin.read_options import ReadOptions
from streamlin.sources import BAD_ROWS, open_source, spool
from streamlin.sources.text import feed, json_lines
from tests.sources.reading import read_all
from tests.sources.test_nested import events, flat_twin, sparse

pytestmark = pytest.mark.filterwarnings("ignore:(Collinear|Column .t. has)")


@pytest.fixture(autouse=True)
def small_spans(monkeypatch):
    monkeypatch.setattr(feed, "FIRST_SPAN_BYTES", 200)
    monkeypatch.setattr(feed, "SPAN_BYTES", 400)
    monkeypatch.setattr(json_lines, "_SURVEYED_LINES", 10)


def lines(records):
    return "".join(json.dumps(each) + "\n" for each in records).encode()


@pytest.fixture(params=["file", "stdin"])
def given(request, tmp_path, monkeypatch):
    def give(data):
        data = data if isinstance(data, bytes) else lines(data)
        if request.param == "stdin":
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(data))))
            return "-"
        (tmp_path / "t.jsonl").write_bytes(data)
        return tmp_path / "t.jsonl"

    return give


def values(data, **options):
    return read_all(open_source(data, read=ReadOptions(**options)))


@pytest.mark.parametrize(
    "saved",
    [
        bytes,
        gzip.compress,
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        lambda data: b"\n \n" + data.replace(b"\n", b"\n\n\t").rstrip(),
        lambda data: data.replace(b"\n", b"\r"),
    ],
)
def test_the_ways_that_a_file_is_saved(given, saved):
    assert values(given(saved(lines(events(40))))) == flat_twin(events(40))


def test_json_lines_parquet_and_their_flat_twin_give_one_model(given, tmp_path):
    pq.write_table(pa.Table.from_pylist(events()), tmp_path / "t.parquet")
    twin = streamlin.fit(flat_twin(events()), target="outcome.sold")
    for data in (given(events()), tmp_path / "t.parquet"):
        model = streamlin.fit(data, target="outcome.sold")
        assert model.feature_names_ == twin.feature_names_
        np.testing.assert_allclose(model.coef_, twin.coef_, rtol=1e-8)
    np.testing.assert_allclose(twin.predict_proba(given(events())), twin.predict_proba(flat_twin(events())))


def test_regular_lines_are_left_to_arrow(given, monkeypatch):
    records = [
        {"m": {f"w{row}.{n}": n for n in range(12)} | {'"},': 1}, "id": 2**63 + row, "x": (1.5, float("nan"))[row % 2]}
        | {"note": 'NaN, {"id": 1, "m": {}}'}
        for row in range(60)
    ]
    source = open_source(given(records))
    monkeypatch.setattr(json_lines, "records_of", None)
    assert read_all(source) == {
        "m": [list(each["m"].items()) for each in records],
        "id": [str(each["id"]) for each in records],
        "x": [1.5, None] * 30,
        "note": [each["note"] for each in records],
    }


def test_types(given):
    record = {
        "zoned": "2024-01-31T17:30:00.5+01:00",
        "local": "2024-01-31 17:30:00",
        "day": "2024-01-31",
        "code": "007",
        "word": "NA",
        "id": 2**53 + 1,
        "tags": ["a", "é"],
        "pairs": [{"key": "k", "value": 2}],
        "vector": sparse(3, [1], [2.5]),
        "other": [{"a": [1.5]}],
        "cut": "\ud83d",
    }
    expected = record | {
        "zoned": datetime(2024, 1, 31, 16, 30, 0, 500_000, UTC),
        "local": datetime(2024, 1, 31, 17, 30),
        "day": date(2024, 1, 31),
        "pairs": [("k", 2)],
        "vector": [0, 2.5, 0],
        "other": '[{"a":[1.5]}]',
        "cut": "\ufffd",
    }
    assert values(given([record, {}] * 8)) == {name: [value, None] * 8 for name, value in expected.items()}
    del record["other"], record["cut"]
    assert values(given([record, {}] * 8)) == {name: [expected[name], None] * 8 for name in record}


def test_types_that_change(given):
    records = [{"n": row, "s": "a", "q": row, "v": [1]} for row in range(60)]
    records += [{"n": 0.5, "s": 3.10, "q": "12", "v": [0.5]}, *records[:20]]
    source = open_source(given(records))
    with spool(source, source.schema.names) as copy:
        found = read_all(copy)
    assert [found[name][59:62] for name in "nsqv"] == [[59, 0.5, 0], ["a", "3.1", "a"], [59, 12, 0], [[1], [0.5], [1]]]


@pytest.mark.parametrize(
    ("late", "message"),
    [
        ({"n": "many"}, "line 62, key 'n': 'many' is not a number.*--na 'many'"),
        ({"n": {"a": 1}}, "line 62, key 'n': it holds an object, but one value on earlier lines"),
        ({"s": 3}, "line 62, key 's.a': 's' holds a number, but an object on earlier lines"),
        ({"v": [1, "x"]}, "line 62, key 'v': 'x' is not a number"),
    ],
)
def test_a_value_that_does_not_fit_is_named_if_it_is_used(given, late, message):
    data = b"\n" + lines([*({"n": row, "s": {"a": 1}, "v": [1], "ok": 1} for row in range(60)), late])
    with pytest.raises(DataError, match=message):
        values(given(data))
    assert read_all(open_source(given(data)), ["ok"]) == {"ok": [1] * 60 + [None]}


def test_na_and_categorical_are_the_ways_out(given):
    records = [*({"n": row % 3, "y": row % 2} for row in range(60)), {"n": "many", "y": 1}]
    assert values(given(records), na=("many", "2"))["n"][-4:] == [0, 1, None, None]
    model = streamlin.fit(given(records), target="y", model="lda", categorical=["n"])
    assert "n=many" in model.feature_names_


def test_a_late_key_is_a_column_of_a_file_and_is_named_in_a_stream(given):
    records = [{"x": row % 5, "y": row % 2} | ({"s": {"z": row % 7}} if row > 80 else {}) for row in range(120)]
    if (data := given(records)) == "-":
        with pytest.warns(UserWarning, match=r"Left out 's\.z': the first lines"):
            assert streamlin.fit(data, target="y", model="lda").feature_names_ == ["x"]
    else:
        assert "s.z" in streamlin.fit(data, target="y", model="lda").feature_names_


def test_keys_that_a_model_needs_may_come_late_or_never(given):
    records = [each | {"t": f"2024-01-{row % 28 + 1:02}T10:00:00Z"} for row, each in enumerate(events())]
    model = streamlin.fit(given(records), target="outcome.sold", model="lda")
    scored = [{"price": 1.0}] * 60 + records[:9]
    twin = flat_twin([{"user": None, "outcome": {"sold": None}} | each for each in scored])
    twin["t"] = [each.get("t") and datetime.fromisoformat(each["t"]) for each in scored]
    expected = model.predict_proba(twin)
    np.testing.assert_allclose(model.predict_proba(given(scored)), expected)
    np.testing.assert_allclose(model.predict_proba(given(scored[:1])), expected[:1])
    with pytest.raises(DataError, match="lacks columns"):
        model.predict_proba(given([{"other": 1}]))


def test_the_files_of_a_folder_share_their_keys(tmp_path):
    (tmp_path / "a.ndjson").write_bytes(lines([{"n": 1, "s": None}]))
    (tmp_path / "b.json.gz").write_bytes(gzip.compress(lines([{"s": {"t": "x"}}, {"n": 0.5}])))
    source = open_source(tmp_path)
    source.splits = pickle.loads(pickle.dumps(source.splits))
    assert read_all(source) == {"n": [1, None, 0.5], "s.t": [None, "x", None]}


BAD_LINES = {
    b'{"a": 1, "b": tru}': "this is not JSON",
    b'{"a": 1': "this is not JSON",
    b'{"a": 1}{"a": 2}': "this is not JSON .extra data",
    b'{"a": 1, "a": 2}': "the key 'a' comes twice",
    b'{"a": 1, "b": "\xff"}': "this is not UTF-8",
    b"null": "'null' is not a JSON object",
    b"{": "this object goes on over several lines",
    b'{"a":' * 70 + b"1" + b"}" * 70: "it is nested more than 64 deep",
}


@pytest.mark.parametrize("bad", BAD_LINES, ids=range(len(BAD_LINES)))
def test_a_bad_line_is_named_or_counted(given, bad):
    good = lines([{"a": 1, "b": "x"}] * 40)
    with pytest.raises(DataError, match=f"line 42: {BAD_LINES[bad]}.*--skip-bad-rows"):
        values(given(good + b"\n" + bad + b"\n" + good))
    for columns in ([BAD_ROWS], ["a", BAD_ROWS]):
        source = open_source(given(good + bad + b"\n" + good + bad), read=ReadOptions(skip_bad_rows=True))
        counts = read_all(source, columns)[BAD_ROWS]
        assert (len(counts), sum(counts)) == (80, 2)


@pytest.mark.parametrize("indent", [None, 2])
def test_one_array_is_refused(given, indent):
    with pytest.raises(DataError, match="an array and not JSON Lines"):
        values(given(json.dumps(events(3), indent=indent).encode()))


def test_a_key_with_the_name_of_a_field(given):
    with pytest.raises(DataError, match=r"'s\.a'.*'s'"):
        streamlin.fit(given([{"s.a": n, "y": n % 2} for n in range(60)] + [{"s": {"a": 1}}]), target="y", model="lda")


def test_options_of_csv_are_refused(given):
    with pytest.raises(UsageError, match="--decimal does not apply"):
        values(given([{"a": 1}]), decimal=",")


def test_quoted_amounts_are_numbers_and_quoted_codes_are_text(given, monkeypatch):
    monkeypatch.setattr(json_lines, "_SURVEYED_LINES", 40)
    monkeypatch.setattr(feed, "FIRST_SPAN_BYTES", 4000)
    found = values(given([{"price": f"{row}.50", "zip": str(10_000 + row), "version": "3.10"} for row in range(40)]))
    assert [column[1] for column in found.values()] == [1.5, "10001", "3.10"]


def test_a_map_may_have_the_key_of_a_column_that_is_read_as_text(given):
    records = [{"id": 2**63 + row, "m": {"id": 1} | {f"w{row}.{n}": n for n in range(12)}} for row in range(40)]
    assert values(given(records))["m"] == [list(each["m"].items()) for each in records]


def test_a_model_decides_whether_an_object_is_a_struct_or_a_map(given):
    records = [{"m": {"a": row} | {f"w{row}.{n}": n for n in range(12)}} for row in range(40)]
    as_struct = open_source(given(records)).with_kinds({"m.a": "number"})
    assert read_all(as_struct, ["m.a"]) == {"m.a": list(range(40))}
    as_map = open_source(given([{"m": {"a": 1}}, {}])).with_kinds({"m": "map"})
    assert read_all(as_map) == {"m": [[("a", 1)], None]}
