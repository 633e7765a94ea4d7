"""Which column is the target, which are features, and what is left out aloud."""

import re
from datetime import date, datetime, time

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from streamlin import DataError, StreamlinWarning, UsageError
from tests.encoding.fitting import CLASSIFIERS, assert_right, each, fit, labels_for, said
from tests.encoding.oracle import category, number

ROWS = 300
RNG = np.random.default_rng(0)
X = RNG.normal(size=ROWS)
Y = labels_for(number("x", X))


def table(rows=ROWS, **columns):
    return pa.table({**columns, "x": X, "y": Y}).slice(0, rows)


USELESS = {
    "counter": (np.arange(ROWS), "only counts the rows"),
    "counter from 2^60": (np.arange(ROWS) + 2**60, "only counts the rows"),
    "counter with a gap": (np.arange(ROWS) + 5 * (np.arange(ROWS) > 70), "only counts the rows"),
    "identifier": ([f"u{row}" for row in range(ROWS)], "differs in nearly every row"),
}
UNSUPPORTED = {
    "binary": [b"\xff\xd8", b"\x89"] * (ROWS // 2),
    "list of structs": [[{"a": 1}]] * ROWS,
    "time of day": [time(3), time(4)] * (ROWS // 2),
    "ragged list": [[1.0], [1.0, 2.0]] * (ROWS // 2),
}


@pytest.mark.parametrize(("values", "reason"), USELESS.values(), ids=USELESS)
def test_a_useless_column_is_left_out_aloud_unless_named_or_too_short_to_judge(values, reason):
    model = fit("newton", table(c=values))
    assert_right("newton", model, number("x", X), Y)
    assert re.fullmatch(f"Left out 'c': it {reason} .*--features.*", said(model))
    for kept in (fit("newton", table(c=values), features="c,x"), fit("newton", table(99, c=values))):
        assert kept.feature_names_[0].startswith("c")
        assert "Left out" not in said(kept)


@pytest.mark.parametrize(
    "values",
    [np.arange(ROWS) * 2, np.arange(ROWS) % 12, np.arange(ROWS) * 1.0, RNG.permutation(ROWS)],
    ids=["steps of two", "months", "floats", "shuffled"],
)
def test_a_number_that_only_resembles_a_counter_is_kept(values):
    assert_right("lda", fit("lda", table(c=values)), number("c", values) | number("x", X), Y)


@pytest.mark.parametrize("values", UNSUPPORTED.values(), ids=UNSUPPORTED)
def test_an_unsupported_type_is_left_out_aloud_and_refused_when_named(values):
    model = fit("lda", table(c=values))
    assert model.feature_names_ == ["x"]
    assert said(model).startswith("Left out 'c'")
    with pytest.raises(DataError, match="'c' cannot be a feature"):
        fit("lda", table(c=values), features="c,x")


@pytest.mark.parametrize("name", [None, "key"])
def test_a_pandas_index_is_left_out_aloud(name, tmp_path):
    frame = pd.DataFrame({"x": X, "y": Y}, index=pd.Index(RNG.permutation(ROWS), name=name))
    frame.to_parquet(tmp_path / "data.parquet")
    model = fit("lda", tmp_path / "data.parquet")
    assert model.feature_names_ == ["x"]
    assert "a pandas index" in said(model)


def test_no_feature_left_is_an_error_that_gives_the_reasons():
    with pytest.raises(DataError, match=r"no column to use as a feature.*'id' was left out: it only counts"):
        fit("lda", pa.table({"id": np.arange(ROWS), "y": Y}))


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"features": "a*"}, ["a1", "a2", "a[1]", "a,b"]),
        ({"features": "x, a1"}, ["a1", "x"]),
        ({"features": "a[1]"}, ["a[1]"]),
        ({"features": '"a,b",x'}, ["a,b", "x"]),
        ({"features": ["a,b"]}, ["a,b"]),
        ({"features": "*", "exclude": "a?"}, ["a[1]", "a,b", "x"]),
        ({"exclude": "a*"}, ["x"]),
    ],
)
def test_names_and_globs_choose_the_features(options, names):
    columns = {name: RNG.normal(size=ROWS) for name in ("a1", "a2", "a[1]", "a,b")}
    assert fit("lda", table(**columns), **options).feature_names_ == names


@pytest.mark.parametrize("option", ["target", "features", "exclude", "categorical", "hash", "weight"])
def test_an_unknown_column_is_named_with_the_closest(option):
    with pytest.raises(DataError, match=rf"no column 'incme' \(--{option}\)\. Did you mean 'income'"):
        fit("lda", table(income=X), **{option: "incme"})


@pytest.mark.parametrize("option", ["features", "categorical", "hash"])
def test_the_weight_cannot_be_named_as_a_feature(option):
    with pytest.raises(UsageError, match=f"--{option} names 'w'"):
        fit("lda", table(w=np.ones(ROWS)), weight="w", **{option: "w"})


@pytest.mark.parametrize("name", ["label", "TARGET", "Class", "y"])
def test_the_target_is_found_by_its_name(name):
    model = fit("lda", pa.table({name: Y, "x": X, "last": X > 1}))
    assert (model.to_dict()["target"], model.feature_names_) == (name, ["x", "last"])


def test_the_last_column_is_the_target_only_if_it_has_few_values():
    assert fit("lda", pa.table({"x": X, "churned": Y})).to_dict()["target"] == "churned"
    with pytest.raises(DataError, match=r"--target.*few distinct values: 'churned'"):
        fit("lda", pa.table({"churned": Y, "x": X}))
    with pytest.raises(DataError, match="any of 'label', 'y' could be the target"):
        fit("lda", table(label=Y))


def test_no_two_features_share_a_name():
    levels = RNG.choice(["b", "b=c", "<b>\n'[red]\"", "東京"], ROWS)
    gappy, flags = np.where(X > 1, np.nan, RNG.normal(size=ROWS)), RNG.choice(["c", "d"], ROWS)
    model = fit("newton", table(**{"a": levels, "a=b": flags, "n": gappy, "n:missing": X**2}))
    assert model.feature_names_ == [
        *category("a", levels), "a=b=c#2", "a=b=d", "n", "n:missing", "n:missing#2", "x",
    ]  # fmt: skip


@each(CLASSIFIERS)
def test_a_rule_makes_the_classes_and_its_column_is_no_feature(method):
    delay = np.where(np.arange(ROWS) % 7 == 0, np.nan, 15 + Y * 10 - RNG.integers(0, 3, ROWS))
    model, known = fit(method, pa.table({"delay": delay, "x": X}), target="delay > 15"), ~np.isnan(delay)
    assert_right(method, model, number("x", X[known]), delay[known] > 15)
    assert model.classes_.dtype == bool
    assert model.to_dict()["skipped_rows"] == (~known).sum()


HOURS = [datetime(2024, 3, 1, hour) for hour in (4, 5, 6)]


@pytest.mark.parametrize(
    ("values", "rule", "holds"),
    [
        *(([1, 2, 3], f"c {sign} 2", holds) for sign, holds in
          {"==": "010", "!=": "101", "<": "100", "<=": "110", ">": "001", ">=": "011"}.items()),
        ([1, 2, 3], "c>1.5", "011"),
        ([-1e3, -10.0, 0.0], "c <= -1e1", "110"),
        ([2**60, 2**60 + 1, 2**60 + 2], f"c == {2**60 + 1}", "010"),
        (np.float32([0.05, 0.1, 0.2]), "c > 0.1", "001"),
        (pa.array(["0.10", "0.30", "0.70"]).cast(pa.decimal128(5, 2)), "c == 0.3", "010"),
        ([True, False, True], "c == true", "101"),
        (["a b", "it's", "x > 1"], "c == 'x > 1'", "001"),
        (["a b", "it's", "x > 1"], 'c != "it\'s"', "101"),
        (pa.array(["a", "b", "c"]).dictionary_encode(), "c >= 'b'", "011"),
        ([date(1969, 12, 31), date(2024, 3, 1), date(2024, 3, 2)], "c >= 2024-03-01", "011"),
        (HOURS, "c > 2024-03-01T05:00", "001"),
        (pa.array(HOURS, pa.timestamp("ns", "America/New_York")), "c >= 2024-03-01", "011"),
        (pa.array(HOURS, pa.timestamp("s", "America/New_York")), "c >= 2024-03-01T06:00Z", "001"),
    ],
)  # fmt: skip
def test_a_rule_holds_for_the_right_rows(values, rule, holds):
    data = pa.table({"c": values, "row": ["p", "q", "r"]})
    assert fit("least-squares", data, target=rule).predict(data).tolist() == [held == "1" for held in holds]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("x => 1", "cannot be read at character 4"),
        ("x > high", "needs quotes"),
        ("x > 'high'", "compare it with a number"),
        ("city > 3", "compare it with a quoted string"),
        ("x > 1000", "one class only"),
    ],
)
def test_a_bad_rule_says_what_is_wrong(rule, message):
    with pytest.raises((DataError, UsageError), match=message):
        fit("lda", table(city=["a", "b"] * (ROWS // 2)), target=rule)


@pytest.mark.parametrize("classes", [100, 101])
def test_an_integer_target_of_many_values_may_be_a_quantity(classes):
    model = fit("lda", pa.table({"x": X, "y": np.arange(ROWS) % classes}))
    assert len(model.classes_) == classes
    assert ("each becomes a class. If it is a quantity, use --model linear" in said(model)) == (classes > 100)


def test_each_unseen_part_of_a_time_is_counted_by_its_own_name():
    model = fit("lda", table(t=[datetime(2024, 1, 1 + row % 28, 3) for row in range(ROWS)]))
    with pytest.warns(StreamlinWarning) as heard:
        model.predict(pa.table({"t": [datetime(2024, 6, 7, 9)], "x": [0.0]}))
    assert [str(each.message).split(" never")[0] for each in heard] == [
        "Column 't.hour' has 1 value",
        "Column 't.month' has 1 value",
    ]
