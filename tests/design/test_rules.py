"""Compound rules, --where and the skipping of splits, against DuckDB's WHERE."""

import operator
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import cache
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import streamlin
from streamlin.design.filtering import FilteredSource
from streamlin.design.targets import where_rule
from streamlin.design.truth import rule_codes, rule_holds
from streamlin.errors import DataError, UsageError
from streamlin.rules import Comparison, parse_rule
from streamlin.rules.syntax import MAX_DEPTH, MAX_LENGTH
from streamlin.sources import open_source
from streamlin.sources.parquet import RowGroupSplit

pytestmark = pytest.mark.filterwarnings("ignore::streamlin.StreamlinWarning")

ROWS = 600
WORDS = ["", "O'Brien", "a", "and", "b or c", "long" * 9 + "a", "long" * 9 + "b", "z", "é"]
LITERALS = {
    "n": ["-1", "0", "3", "4.5", "7", "11", "300"],
    "big": ["0", "3000000000", "4000000005"],
    "x": ["-0.5", "0", "0.25", "1e0", "2"],
    "price": ["0.1", "2.5", "3"],
    "word": ["'" + word.replace("'", "''") + "'" for word in [*WORDS, "m", "long"]],
    "day": ["'2024-01-01'", "'2024-01-05'", "'2024-01-09'"],
    "moment": ["'2024-01-01 05:00:00'", "'2024-01-01'", "'2024-01-01 07:30:00.5'"],
    "flag": ["true", "FALSE"],
}


@cache
def table():
    """Sorted or nearly so in most columns, with nulls both scattered and in runs."""
    rng = np.random.default_rng(0)
    steps = (np.arange(ROWS) // 50).tolist()
    columns = {
        "n": pa.array(steps, pa.int8()),
        "big": pa.array([step * 400_000_000 % 2**32 + 5 for step in steps], pa.uint32()),
        "x": pa.array(np.round(4 * (np.linspace(-1, 2, ROWS) + rng.normal(0, 0.2, ROWS))) / 4),
        "price": pa.array([Decimal(step) / 2 + Decimal("0.1") * (step < 2) for step in steps], pa.decimal128(9, 2)),
        "word": pa.array([WORDS[row * len(WORDS) // ROWS] for row in range(ROWS)]),
        "day": pa.array([date(2024, 1, 1) + timedelta(step) for step in steps]),
        "moment": pa.array([datetime(2024, 1, 1, step) for step in steps], pa.timestamp("s")),
        "flag": pa.array([step % 3 == 0 for step in steps]),
    }
    for name, values in columns.items():
        share = np.repeat(rng.choice([0, 0, 0, 0.2, 1], ROWS // 30), 30)
        columns[name] = values.take(pa.array(np.arange(ROWS), mask=rng.random(ROWS) < share))
    u = rng.normal(size=ROWS)
    return pa.table(columns | {"u": u, "y": u + rng.normal(size=ROWS) > 0})


def random_rule(draws, depth=3):
    def word(text):
        return draws.choice([text, text.upper(), text.title()])

    if depth and draws.random() < 0.7:
        form = draws.choice(["{} and {}", "{} or {}", "({} or {})", "({} and {})", "not ({})", "not {}"])
        return word(form).format(random_rule(draws, depth - 1), random_rule(draws, depth - 1))
    name = draws.choice(list(LITERALS))
    values = draws.choices(LITERALS[name], k=draws.choice([2, 3, 12]))
    tests = [f"{sign} {values[0]}" for sign in ("=", "==", "!=", "<>", "<", "<=", ">", ">=")]
    tests += [word("is null"), word("is not null"), f"between {values[0]} and {values[1]}"]
    tests += [f"{word(sign)} ({', '.join(values + rest)})" for sign in ("in", "not in") for rest in ([], ["null"])]
    return f"{name} {draws.choice(tests)}"


def selected(data, text):
    return duckdb.from_arrow(data).filter(text).to_arrow_table()


def codes_by_duckdb(data, *texts):
    columns = ", ".join(f"coalesce(({text})::int, -1) as c{number}" for number, text in enumerate(texts))
    return list(duckdb.from_arrow(data).select(columns).fetchnumpy().values())


def kept_rows(source):
    return [row for split in source.splits for row in range(split.first_row, split.first_row + split.rows)]


@pytest.mark.parametrize("writer", ["pyarrow", "duckdb"])
def test_random_rules_hold_where_duckdb_says_and_skip_no_row_that_they_keep(writer, tmp_path):
    data, path = table(), tmp_path / "data.parquet"
    if writer == "pyarrow":
        pq.write_table(data, path, row_group_size=30)
    else:
        data = data.take(np.arange(ROWS).repeat(20))
        duckdb.from_arrow(data).write_parquet(str(path), row_group_size=2048)
    source, draws, pruned = open_source(path), random.Random(writer), 0
    batch = pq.read_table(path).combine_chunks().to_batches()[0]
    texts = [random_rule(draws) for _ in range(150 if writer == "pyarrow" else 60)]
    for text, expected in zip(texts, codes_by_duckdb(data, *texts), strict=True):
        rule = where_rule(text, source)
        np.testing.assert_array_equal(rule_codes(rule, batch.column), expected, text)
        narrowed = FilteredSource(source, rule)
        assert expected[kept_rows(narrowed)].tolist().count(1) == expected.tolist().count(1), text
        pruned += narrowed.pruned_rows
    assert pruned > 10 * data.num_rows


def test_a_filtered_fit_equals_the_fit_of_the_filtered_file(tmp_path):
    pq.write_table(table(), tmp_path / "all.parquet", row_group_size=30)
    draws, compared = random.Random(1), 0
    options = {"model": "least-squares", "alpha": 0.1, "features": "u,x,word,n", "terms": "curve(u, knots=4)"}
    while compared < 6:
        text = random_rule(draws)
        if not 30 < (rows := selected(table(), text)).num_rows < ROWS:
            continue
        model = streamlin.fit(tmp_path / "all.parquet", where=text, **options)
        expected = streamlin.fit(rows, **options)
        assert model.feature_names_ == expected.feature_names_, text
        np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-9, err_msg=text)
        assert model._fitted.report.warnings == expected._fitted.report.warnings
        assert model._fitted.report.filtered_rows == ROWS - rows.num_rows
        assert len(model.predict(table())) == model.evaluate(table())["rows"] == ROWS
        compared += 1


def faulty_start():
    """The first rows would stop a fit, make `y` continuous and have `name` left out."""
    rng, early = np.random.default_rng(0), np.arange(24_000) < 22_000
    x = rng.normal(size=len(early))
    return pa.table({
        "year": np.where(early, 2000, 2020 + np.arange(len(x)) % 2),
        "x": np.where(early, np.inf, x),
        "name": np.where(early, np.char.add("id", np.arange(len(x)).astype(str)), rng.choice(["a", "b"], len(x))),
        "w": np.where(early, -1.0, 2.0),
        "y": np.where(early, x, x + rng.normal(size=len(x)) > 0),
    })  # fmt: skip


@pytest.mark.parametrize("form", ["table", "csv", "stream", "trainer", "logistic", "sgd"])
def test_nothing_in_the_rows_that_are_filtered_out_counts(form, tmp_path):
    data = faulty_start()
    options = {"weight": "w"} | {"logistic": {}, "sgd": {"solver": "sgd"}}.get(form, {"model": "lda"})
    expected = streamlin.fit(data.slice(22_000), **options)
    options["where"] = "year > 2000"
    if form == "trainer":
        trainer = streamlin.Trainer(**options)
        for batch in data.to_batches(7000):
            trainer.partial_fit(batch)
        model = trainer.model()
    else:
        pyarrow.csv.write_csv(data, tmp_path / "data.csv")
        given = {"csv": tmp_path / "data.csv", "stream": iter(data.to_batches(7000))}.get(form, data)
        model = streamlin.fit(given, **options)
    assert model.feature_names_ == expected.feature_names_
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-6)
    assert model._fitted.report.filtered_rows == 22_000


def test_an_error_names_the_row_of_the_file():
    with pytest.raises(DataError, match="column 'x', row 3: "):
        streamlin.fit({"x": [np.inf, 1, np.inf, 2], "y": [0, 1, 0, 1], "k": [0, 1, 1, 1]}, where="k = 1")
    for data in (table(), iter(table().to_batches())):
        with pytest.raises(DataError, match="has no row where 'n > 99'"):
            streamlin.fit(data, where="n > 99", model="lda")


def months(rows=2400):
    rng = np.random.default_rng(0)
    x = rng.normal(size=rows)
    return pa.table({"month": np.arange(rows) * 12 // rows + 1, "x": x, "y": x + rng.normal(size=rows) > 0})


@pytest.mark.parametrize("layout", ["sorted", "hive"])
def test_one_month_of_twelve_costs_under_a_quarter_and_keeps_the_holdout(layout, tmp_path, monkeypatch):
    if layout == "hive":
        pq.write_to_dataset(months(), tmp_path / "data", ["month"])
    else:
        pq.write_table(months(), tmp_path / "data", row_group_size=130)
    rows_read, read = [], RowGroupSplit.read
    monkeypatch.setattr(RowGroupSplit, "read", lambda split, *rest: rows_read.append(split.rows) or read(split, *rest))
    options = {"model": "lda", "features": "x", "holdout": 0.3}
    streamlin.fit(tmp_path / "data", **options)
    whole = sum(rows_read)
    rows_read.clear()
    model = streamlin.fit(tmp_path / "data", where="month = 7", **options)
    assert sum(rows_read) <= whole / 4
    monkeypatch.setattr(FilteredSource.__module__ + ".may_match", lambda *_: True)
    unpruned = streamlin.fit(tmp_path / "data", where="month = 7", **options)
    np.testing.assert_allclose(model.coef_, unpruned.coef_, rtol=1e-12)
    assert model._fitted.report.filtered_rows == unpruned._fitted.report.filtered_rows == 2200


AUTUMN = datetime(2024, 11, 3, 5, 30)  # in UTC, half an hour before New York's clocks go back


@pytest.mark.parametrize(
    ("values", "text", "keywords"),
    [
        (pa.array([1.0, np.nan, 2.0]), "v is null", {}),
        (pa.array([0.1, 0.1], pa.float32()), "v = 0.1", {}),
        (pa.array([0.0, 0.0]), "v <= -0.0", {}),
        (pa.array([1, 2**63 + 5], pa.uint64()), "v > 7", {}),
        (pa.array(["a", "é" * 3000]), "v > 'z'", {}),
        (pa.array(["a", "b"]).dictionary_encode(), "v = 'b'", {}),
        (pa.array([1, 2]), "v = 2", {"write_statistics": False}),
        (pa.array([AUTUMN]), "v > 2024-01-01", {"use_deprecated_int96_timestamps": True}),
        (pa.array([AUTUMN], pa.timestamp("ms", "Asia/Tokyo")), "v > 2024-11-03 14:00", {}),
        (pa.array([AUTUMN], pa.timestamp("ns", "Asia/Tokyo")), "v = 2024-11-03T05:30+00:00", {}),
        (
            pa.array([AUTUMN + timedelta(minutes=m) for m in (0, 35, 90)], pa.timestamp("us", "America/New_York")),
            "v < 2024-11-03 01:10",
            {},
        ),
    ],
)
def test_awkward_statistics_never_skip_a_matching_row(values, text, keywords, tmp_path):
    pq.write_table(pa.table({"v": values}), tmp_path / "data.parquet", **keywords)
    source = open_source(tmp_path / "data.parquet")
    rule = where_rule(text, source)
    assert rule_holds(rule, lambda _: values).any()
    assert FilteredSource(source, rule).splits


@pytest.mark.parametrize(("threads", "on_all_cores"), [(1, False), (3, False), (4, True)])
def test_only_a_job_with_every_core_searches_on_them_all(threads, on_all_cores, tmp_path, monkeypatch):
    for part in "ab":
        pq.write_table(table(), tmp_path / f"{part}.parquet")
    reads, read = [], RowGroupSplit.read

    def noted_read(split, columns, batch_rows):
        reads.append(split.may_use_all_cores)
        return read(split, columns, batch_rows)

    monkeypatch.setattr(pa, "cpu_count", lambda: 4)
    monkeypatch.setattr(RowGroupSplit, "read", noted_read)
    model = streamlin.fit(tmp_path, model="lda", target="y", features="n,word", where="n > 3", threads=threads)
    # The search comes first and runs alone. The scan comes last, and has a thread for each row group.
    assert (reads[0], reads[-1]) == (on_all_cores, False)
    assert model.to_dict()["rows"] == 2 * codes_by_duckdb(table(), "n > 3 and y is not null")[0].tolist().count(1)


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("Europe/Berlin", "2025-03-30"),
        ("America/New_York", "2024-11-03"),
        ("Australia/Lord_Howe", "2025-04-06"),
        ("Pacific/Apia", "2011-12-30"),
        ("Asia/Kathmandu", "2025-06-01"),
    ],
)
def test_a_moment_is_read_on_the_columns_clock_near_a_change_and_far_from_it(zone, day):
    steps = [datetime.fromisoformat(day) + timedelta(minutes=15 * step) for step in range(-600, 600)]
    instants = [each.replace(tzinfo=UTC) for each in steps]
    clocks = [each.astimezone(ZoneInfo(zone)).replace(tzinfo=None) for each in instants]
    values = pa.array(instants, pa.timestamp("ns", zone))
    source = open_source(pa.table({"v": values}))
    for moment in [*steps[::7], datetime.min, datetime.max]:
        for sign, holds in [("<", operator.lt), ("<=", operator.le), ("=", operator.eq)]:
            rule = where_rule(f"v {sign} '{moment.isoformat()}'", source)
            assert rule_holds(rule, lambda _: values).tolist() == [holds(each, moment) for each in clocks], str(rule)


def test_bounds_follow_a_widened_type_and_a_missing_number(tmp_path):
    pq.write_table(pa.table({"v": pa.array([0.1], pa.float32()), "k": [-999]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"v": [0.0], "k": [1]}), tmp_path / "b.parquet")
    source = open_source(tmp_path)
    assert [split.part for split in FilteredSource(source, where_rule("v > 0.1", source)).splits] == [0]
    assert not FilteredSource(source, where_rule("k is null", source)).splits
    assert FilteredSource(source, where_rule("k is null", source), hidden_nulls=True).splits


def test_compound_rules_serve_as_target_and_holdout_and_are_saved(tmp_path):
    target, holdout = "y and (x > 0 or n in (1, 2))", "not (flag or day is null)"
    streamlin.fit(table(), model="lda", target=target, holdout=holdout, features="u").save(tmp_path / "model")
    model = streamlin.load(tmp_path / "model")
    labels, held = codes_by_duckdb(table(), target, holdout)
    used = (labels >= 0) & (held != 1)
    expected = streamlin.fit(table()["u"].to_numpy()[used, None], labels[used], model="lda")
    np.testing.assert_allclose(model.coef_, expected.coef_)
    assert model.evaluate(table())["rows"] == np.count_nonzero(labels >= 0)
    deepest = "n > 0 or n < 9 and (" * MAX_DEPTH + "x > 0" + ")" * MAX_DEPTH
    streamlin.fit(table(), model="lda", where=deepest, features="u").save(tmp_path / "model")
    assert str(streamlin.load(tmp_path / "model")._fitted.design.where).count("(") == MAX_DEPTH - 1


def test_a_holdout_rule_may_not_split_a_group():
    data = months().append_column("shop", pa.array(np.arange(2400) // 100))
    assert streamlin.fit(data, model="lda", group="shop", holdout="month > 10")._fitted.report.held_out_rows == 400
    with pytest.raises(DataError, match="puts rows of one group of 'shop' on both sides"):
        streamlin.fit(data, model="lda", group="shop", holdout="month > 10 and x > 0")


@pytest.mark.parametrize(
    "name", ["arr delay", "profit and loss", "not paid", "price (usd)", "(a)", "is null", "in", "it's", "a & b"]
)
def test_a_name_needs_no_quotes(name):
    names = [name, "x", "paid", "profit"]
    assert parse_rule(f"{name} >= 3", names) == Comparison(name, ">=", 3, "number")
    rule = parse_rule(f"not ({name} in (1, 2)) and x = 1 or {name} is null or `{name}` <> 2", names)
    assert rule.columns == (name, "x")


def test_one_comparison_takes_its_value_as_release_1_did():
    assert parse_rule("s == 'a or b > 1'", ["s"]) == Comparison("s", "==", "a or b > 1", "text")
    assert parse_rule('"s" != "it\'s"', ["s"]) == Comparison("s", "!=", "it's", "text")
    assert parse_rule("t<2024-01-01 10:00:00,5", ["t"]) == Comparison("t", "<", "2024-01-01 10:00:00,5", "time")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("n > 1 and", "at its end: expected a column's name"),
        ("(n > 1", "at its end: expected 'and', 'or' or a closing bracket"),
        ("n > 1)", r"at character 6 \('\)'\): this bracket was never opened"),
        ("n > 1 && x < 2", "at character 7 .*write 'and' or 'or'"),
        ("n = null", "write 'is null'"),
        ("n > x", "not with another column"),
        ("n > 1 and word = abc", "at character 18 .*needs quotes around its text, as in \"word = 'abc'\""),
        ("word = 'abc", "never closed"),
        ("word like 'a%'", "at character 6 .*expected one of"),
        ("n in (1, 'a')", "at character 10 .*values of one type"),
        ("n in ()", "at character 7 .*expected a number"),
        ("n in 3", "a list in brackets"),
        ("n", "'n' alone is not a rule"),
        ("n > 1 or wrod is null", "no column 'wrod' .*Did you mean 'word'"),
        ("n > 1 or word in (1, 2)", "does not fit column 'word'"),
        pytest.param("not " * 999 + "flag", f"nested {MAX_DEPTH} deep", id="deep"),
        pytest.param("flag or " * MAX_LENGTH, f"may have {MAX_LENGTH:,} characters", id="long"),
    ],
)
def test_a_mistake_is_pointed_at(text, message):
    with pytest.raises((UsageError, DataError), match=message):
        where_rule(text, open_source(table()))


def test_a_structs_field_skips_row_groups_too(tmp_path):
    events = pa.array([{"month": 1}, None, {"month": 2}, {"month": 3}])
    pq.write_table(pa.table({"event": events}), tmp_path / "data.parquet", row_group_size=2)
    source = open_source(tmp_path / "data.parquet")
    for text, rows in [("event.month >= 2", [2, 3]), ("event.month is null", [0, 1])]:
        assert kept_rows(FilteredSource(source, where_rule(text, source))) == rows


def test_text_files_in_other_folders_are_skipped_aloud(tmp_path):
    for month in (1, 2, 3):
        (tmp_path / f"month={month}").mkdir()
        pyarrow.csv.write_csv(months(24 * month).drop(["month"]), tmp_path / f"month={month}" / "part.csv")
    facts = streamlin.fit(tmp_path, model="lda", features="x", where="month = 2").to_dict()
    assert facts["rows"] == 48
    assert facts["notes"] == ["Skipped 2 files that --where excludes by folder, without counting their rows."]
