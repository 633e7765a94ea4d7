"""Numbers in text that can be read in two ways."""

import warnings

import numpy as np
import pytest

import streamlin
from streamlin import DataError


def written(path, amounts, other="1", sign=";"):
    rows = [("amount", "other", "y"), *((amount, other, str(row % 3)) for row, amount in enumerate(amounts))]
    path.write_text("".join(sign.join(row) + "\n" for row in rows))
    return path


def fitted(path, **options):
    return streamlin.fit(path, target="y", features="amount", model="linear", **options)


@pytest.mark.parametrize(("other", "sign"), [("1", ";"), ("0,5", ";"), ("0,5", "\t"), ("1.200.000", ";")])
def test_points_that_may_mark_thousands_are_told_of(tmp_path, other, sign):
    path = written(tmp_path / "t.csv", ["1.400", "950", "-12.000", "7"], other, sign)
    with pytest.warns(UserWarning, match=r"'amount'.*'1\.400'.*--decimal ','"):
        model = fitted(path)
    with pytest.warns(UserWarning, match="--decimal"):
        model.predict(path)
    slope = np.polyfit([1400, 950, -12000, 7], [0, 1, 2, 0], 1)[0]
    assert fitted(path, decimal=",").coef_.item() == pytest.approx(slope)


@pytest.mark.parametrize(
    ("amount", "other", "sign", "options"),
    [
        ("0.400", "1", ";", {}),
        ("1234.567", "1", ";", {}),
        ("2.400", "2.5", ";", {}),
        ("2.400", "1", ",", {}),
        ("2.400", "1", "\t", {}),
        ("2.400", "1", ";", {"decimal": "."}),
    ],
)
def test_points_that_are_plainly_decimal_pass_in_silence(tmp_path, amount, other, sign, options):
    path = written(tmp_path / "t.csv", ["1.400", amount, "3", "7"], other, sign)
    with warnings.catch_warnings(action="error"):
        fitted(path, **options).predict(path)


def test_a_doubt_in_a_later_file_or_row_is_not_lost(tmp_path):
    paths = [written(tmp_path / "a.csv", ["1", "2", "4"]), written(tmp_path / "b.csv", ["1.400", "2", "4"])]
    with pytest.warns(UserWarning, match="--decimal"):
        fitted(paths)
    with pytest.raises(DataError, match=r"'amount', row 80001: '1\.400'.*--decimal"):
        fitted(written(tmp_path / "sorted.csv", ["950", "951"] * 40_000 + ["1.400"]))


def test_whole_numbers_are_told_of_where_json_quotes_every_number(tmp_path):
    path = tmp_path / "t.jsonl"
    path.write_text("".join(f'{{"amount": "{row % 25}", "y": "{row}.5"}}\n' for row in range(500)))
    with pytest.warns(UserWarning, match=r"'amount' as categories.*--categorical"):
        fitted(path, alpha=1)
    with warnings.catch_warnings(action="error"):
        fitted(path, alpha=1, categorical="amount").predict(path)
        path.write_text("".join(f'{{"amount": "{row % 25}", "y": {row}.5}}\n' for row in range(500)))
        fitted(path, alpha=1)
