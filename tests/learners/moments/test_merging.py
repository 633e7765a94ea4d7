import numpy as np
import pytest

import streamlin
from streamlin.learners.moments.merging import merge
from tests.learners.going_on.rows import events, options_for
from tests.learners.tables import messy

pytestmark = pytest.mark.filterwarnings("ignore::streamlin.StreamlinWarning")


def merged(models, **changes):
    return streamlin.Model(merge([model._fitted for model in models], list("abc")[: len(models)], changes))


def assert_same(found, expected):
    assert found.feature_names_ == expected.feature_names_
    assert found.to_dict()["classes"] == expected.to_dict()["classes"]
    assert found.to_dict()["rows"] == expected.to_dict()["rows"]
    np.testing.assert_allclose(found.coef_, expected.coef_, rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(found.intercept_, expected.intercept_, rtol=1e-9)


@pytest.mark.parametrize("options", [{"model": "lda"}, {"model": "least-squares", "alpha": 0.1}, {"model": "linear"}])
def test_parts_with_other_levels_classes_nulls_and_column_orders(tmp_path, options):
    frame = messy(classes=3)
    first = (frame.y < 2) & frame.b.notna() & (frame.city != "Kyiv")
    parts = [frame[first], frame[~first & frame.b.isna()].iloc[:, ::-1], frame[~first & frame.b.notna()]]
    for number, part in enumerate(parts):
        streamlin.fit(part.reset_index(drop=True), **options).save(tmp_path / str(number))
    assert_same(merged([streamlin.load(tmp_path / name) for name in "012"]), streamlin.fit(frame, **options))


@pytest.mark.parametrize(
    "changes",
    [{"shrinkage": "auto"}, {"model": "least-squares"}, {"model": "least-squares", "alpha": 0.01, "l1_ratio": 1}],
)
def test_solving_again_needs_no_data(changes):
    frame = messy(classes=3)
    model = streamlin.fit(frame, model="lda", shrinkage=0.5)
    assert_same(merged([model], **changes), streamlin.fit(frame, **{"model": "lda", **changes}))


@pytest.mark.parametrize(
    ("other", "changes", "message"),
    [
        ({"model": "logistic"}, {}, "b is a logistic model"),
        ({"class_weight": "balanced"}, {}, "--class-weight"),
        ({"exclude": "c"}, {}, "only one has the columns 'c'"),
        ({"hash": "city"}, {}, "'city' as different types"),
        ({"nulls": "drop"}, {}, "differ in --nulls"),
        ({"target": "y > 0"}, {}, "labels are of different types"),
        ({"model": "linear"}, {}, "numeric target"),
        ({"alpha": 1}, {}, "differ in --alpha"),
        ({}, {"alpha": "auto"}, "needs the folds"),
        ({}, {"model": "logistic"}, "cannot be solved as --model logistic"),
        ({}, {"shrinkage": 0.5}, "--shrinkage does not apply"),
    ],
)
def test_what_cannot_be_merged_exactly_is_refused(other, changes, message):
    frame = messy(rows=200)
    models = [streamlin.fit(frame, **{"model": "least-squares", **options}) for options in ({}, other)]
    with pytest.raises(streamlin.UsageError, match=message):
        merged(models, **changes)


def test_a_model_given_twice_is_named():
    first, second = (streamlin.fit(messy().iloc[start::2], model="lda") for start in (0, 1))
    assert merged([first, second]).to_dict()["warnings"] == []
    assert merged([first, second, first]).to_dict()["warnings"] == [
        "a and c hold the same sums, so their rows count twice."
    ]


def test_shards_cut_by_filters_leave_no_filter_behind():
    table, options = events(), options_for("linear")
    shards = [streamlin.fit(table, where=rule, **options) for rule in ("city = 'a'", "city != 'a'")]
    whole = merged(shards)
    assert_same(whole, streamlin.fit(table, **options))
    assert streamlin.fit(table, init=whole).to_dict()["rows"] == 2 * len(table)


@pytest.mark.parametrize(("option", "message"), [("group", "differ in --group"), ("offset", "which only one has")])
def test_a_group_or_offset_of_one_shard_alone_is_refused(option, message):
    table, options = events(), options_for("linear") | {"features": "z,city"}
    with pytest.raises(streamlin.UsageError, match=message):
        merged([streamlin.fit(table, **options), streamlin.fit(table, **options, **{option: "x"})])
