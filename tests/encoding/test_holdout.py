"""Which rows are held out, and that training never feels them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from streamlin import DataError
from tests.encoding.fitting import METHODS, ONLINE, assert_right, assert_same, each, fit, labels_for, said
from tests.encoding.oracle import category, number

ROWS = 600


def held_rows(deliver=lambda table: table, **options):
    """Each row has a level of its own, so the model's features tell which it saw."""
    table = pa.table({"row": np.arange(ROWS), "y": np.arange(ROWS) % 2})
    model = fit("lbfgs", deliver(table), categorical="row", passes=1, **{"holdout": 0.25, **options})
    held = ~np.isin([f"row={row}" for row in range(ROWS)], model.feature_names_)
    assert (model.to_dict()["rows"], model.to_dict()["holdout"]["rows"]) == (ROWS - held.sum(), held.sum())
    return held


def test_a_fraction_depends_on_the_seed_and_not_on_how_the_rows_arrive(tmp_path):
    def in_groups_of(rows):
        def written(table):
            pq.write_table(table, tmp_path / "data.parquet", row_group_size=rows)
            return tmp_path / "data.parquet"

        return written

    def as_text(table):
        table.to_pandas().to_csv(tmp_path / "data.csv", index=False)
        return tmp_path / "data.csv"

    held = held_rows()
    assert abs(held.sum() - ROWS / 4) < 3 * np.sqrt(ROWS * 3 / 16)
    assert_array_equal(held_rows(in_groups_of(ROWS), threads=1), held)
    assert_array_equal(held_rows(in_groups_of(37), threads=2), held)
    assert_array_equal(held_rows(as_text), held)
    assert_array_equal(held_rows(lambda table: iter(table.to_batches(7))), held)
    assert_array_equal(held_rows(lambda table: lambda: iter(table.to_batches(250))), held)
    assert (held_rows(seed=1) != held).any()
    assert (held_rows(holdout=0.5) >= held).all()


def customers():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "x": np.where(rng.random(ROWS) < 0.1, np.nan, rng.normal(size=ROWS)),
            "city": rng.choice(["a", "b", "c"], ROWS),
            "month": rng.integers(1, 13, ROWS),
        }
    )
    return frame.assign(y=labels_for(features_of(frame)))


def features_of(frame):
    return number("x", frame["x"]) | category("city", frame["city"]) | number("month", frame["month"])


@each(METHODS)
@pytest.mark.parametrize("holdout", [0.25, "month >= 11"])
def test_held_out_rows_touch_neither_scales_nor_levels_nor_the_pilot(holdout, method):
    frame = customers()
    held = held_rows() if holdout == 0.25 else frame["month"].to_numpy() >= 11
    model = fit(method, frame, holdout=holdout)
    assert_right(method, model, features_of(frame[~held]), frame["y"][~held])
    expected, found = model.evaluate(frame[held]), model.to_dict()["holdout"]
    for figure in ("rows", "rmse") if method == "linear" else ("rows", "errors", "log_loss", "auc"):
        assert found[figure] == pytest.approx(expected[figure])
    frame.loc[held, ["x", "city", "y"]] = [1e6, "elsewhere", 1]
    assert_same(fit(method, frame, holdout=holdout), model, tolerance=0)


@each(["newton", "lda", *ONLINE])
def test_balancing_counts_the_training_rows_only(method):
    frame = customers()
    model = fit(method, frame, holdout="month >= 11", class_weight="balanced")
    frame.loc[frame["month"] >= 11, "y"] = 1
    assert_same(fit(method, frame, holdout="month >= 11", class_weight="balanced"), model, tolerance=0)


def test_a_class_found_only_in_the_holdout_is_named_and_not_learnt():
    frame = customers()
    frame.loc[frame["month"] == 12, "y"] = 7
    model = fit("lda", frame, holdout="month >= 11")
    assert model.classes_.tolist() == [0, 1]
    assert "cannot predict 7, found only in the holdout" in said(model)


def test_a_holdout_of_no_rows_is_a_warning_and_of_all_an_error():
    assert "The holdout has no rows" in said(fit("lda", customers(), holdout="month > 12"))
    with pytest.raises(DataError, match="600 rows with a place in the holdout"):
        fit("lda", customers(), holdout="month > 0")
