"""`--offset` against statsmodels, and `--group` against the rows that each side was given."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import statsmodels.api as sm

import streamlin
from streamlin.design.roles import assign_roles
from streamlin.encoding.encoder import Encoder, Piece
from streamlin.encoding.groups import NULL_GROUP, group_keys
from streamlin.errors import DataError, UsageError
from streamlin.options import FitOptions
from streamlin.sklearn import LeastSquaresClassifier
from streamlin.sources import open_source


def exposed(rows=4000):
    rng = np.random.default_rng(0)
    x = rng.normal(size=rows)
    base = 0.7 * x + rng.normal(size=rows) + 1
    y = rng.random(rows) < 1 / (1 + np.exp(-(base + 0.5 * x - 1.5)))
    return {"x": x, "base": base, "y": y}


def test_a_linear_offset_matches_statsmodels():
    data = exposed()
    data["y"] = data["y"] + data["base"]
    model = streamlin.fit(data, model="linear", offset="base")
    expected = sm.GLM(data["y"], sm.add_constant(data["x"]), offset=data["base"]).fit()
    np.testing.assert_allclose([np.ravel(model.intercept_)[0], *np.ravel(model.coef_)], expected.params, rtol=1e-9)
    np.testing.assert_allclose(model.predict(data), expected.fittedvalues, atol=1e-9)


@pytest.mark.parametrize(("solver", "tolerance"), [("newton", 1e-7), ("lbfgs", 1e-4), ("sgd", 0.05)])
def test_a_logistic_offset_matches_statsmodels(solver, tolerance):
    data = exposed()
    model = streamlin.fit(data, offset="base", alpha=0, solver=solver, passes=5 if solver == "sgd" else None)
    family = sm.families.Binomial()
    expected = sm.GLM(data["y"], sm.add_constant(data["x"]), family, offset=data["base"]).fit()
    np.testing.assert_allclose([*model.intercept_, *model.coef_[0]], expected.params, atol=tolerance)
    np.testing.assert_allclose(model.predict_proba(data)[:, 1], expected.fittedvalues, atol=tolerance)


def test_sgd_keeps_the_sign_of_the_offset_when_it_meets_the_second_class_first():
    data = exposed(60_000)
    trainer = streamlin.Trainer(offset="base", shuffle=False)
    trainer.partial_fit({name: values[data["y"]][:10_000] for name, values in data.items()})
    for _ in range(4):
        trainer.partial_fit(data)
    assert trainer.model().coef_[0, 0] == pytest.approx(0.5, abs=0.1)


def test_an_offset_is_refused_where_it_has_no_meaning():
    data = exposed(200)
    for model in ("lda", "least-squares", "perceptron"):
        with pytest.raises(UsageError, match="--offset does not apply"):
            streamlin.fit(data, model=model, offset="base")
    with pytest.raises(DataError, match="needs two classes"):
        streamlin.fit(data | {"y": np.arange(200) % 3}, offset="base")
    with pytest.raises(UsageError, match="both the target and the offset"):
        streamlin.fit(data, target="base", offset="base", model="linear")


def test_a_missing_offset_is_named_or_dropped():
    data = exposed(200)
    data["base"][7] = np.nan
    with pytest.raises(DataError, match="the offset is missing"):
        streamlin.fit(data, model="linear", offset="base")
    model = streamlin.fit(data, model="linear", offset="base", nulls="drop")
    assert model.evaluate(data)["skipped_rows"] == 1
    with pytest.raises(DataError, match="the offset is missing"):
        model.predict(data)
    with pytest.raises(DataError, match="lacks columns that the model needs: 'base'"):
        model.predict({"x": data["x"]})


def test_a_key_depends_on_the_value_and_not_on_its_type():
    values = [7, -3, None, 0, 120]
    texts = [None if value is None else str(value) for value in values]
    same = [pa.array(values, kind) for kind in (pa.int8(), pa.int64(), pa.float32(), pa.float64())]
    same += [pa.array(texts, kind) for kind in (pa.string(), pa.large_string(), pa.string_view())]
    same += [pa.array(texts).dictionary_encode(), pa.array(["x", *texts])[1:]]
    same += [pa.array([None if value is None else Decimal(value) for value in values], pa.decimal128(9, 2))]
    for array in same:
        assert group_keys(array).tolist() == [7, -3, NULL_GROUP, 0, 120], array.type
    assert group_keys(pa.array([0.1, np.nan], pa.float32())).tolist() == group_keys(pa.array(["0.1", None])).tolist()
    assert group_keys(pa.array([2**64 - 1], pa.uint64())) == group_keys(pa.array([str(2**64 - 1)]))
    distinct = ["7", "007", "7 ", "", "-", "a", "A", str(2**64 + 7), str(2**64 * 10 + 7)]
    assert len(set(group_keys(pa.array(distinct)))) == len(distinct)


def test_no_group_is_on_both_sides_or_in_two_folds():
    data = exposed() | {"customer": np.random.default_rng(1).integers(0, 500, 4000)}
    design = assign_roles(open_source(data), FitOptions(group="customer", holdout=0.3)).design
    assert [column.name for column in design.columns] == ["x", "base"]
    blocks = []
    for subset in ("train", "holdout"):
        encoder = Encoder(design=design, layout=design.empty_layout(), batch_rows=4000, subset=subset, folds=5)
        blocks.append(encoder.encode(Piece(pa.record_batch(data).select(encoder.inputs), "data", 0, 0))[0])
    train, held = blocks
    assert not set(train.group) & set(held.group)
    assert len(train) + len(held) == 4000
    assert 0.23 < len(set(held.group)) / 500 < 0.37
    assert len(set(zip(train.group, train.folds, strict=True))) == len(set(train.group))
    assert set(train.folds) == set(range(5))


def test_the_held_out_groups_are_the_same_in_any_format_and_order(tmp_path):
    table = pa.table(exposed(1000) | {"customer": np.arange(1000, dtype=np.int16) % 90})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=300)
    pyarrow.csv.write_csv(table.take(np.arange(1000)[::-1]), tmp_path / "a.csv")
    first, second = (
        streamlin.fit(tmp_path / name, model="lda", group="customer", holdout=0.3) for name in ("a.parquet", "a.csv")
    )
    np.testing.assert_allclose(first.coef_, second.coef_, rtol=1e-9)
    assert len(first.predict(table.select(["x", "base"]))) == 1000


def test_the_group_is_a_feature_only_if_it_is_named():
    data = exposed(300) | {"shop": np.array(list("abc"))[np.arange(300) % 3]}
    for keywords, count in [({}, 2), ({"features": "*"}, 2), ({"features": "x,shop"}, 2), ({"terms": "shop"}, 3)]:
        design = assign_roles(open_source(data), FitOptions(group="shop", **keywords)).design
        assert len(design.terms) == count
        assert ("shop" in design.feature_kinds()) == ("shop" in str(keywords))


def test_an_estimator_validates_on_whole_groups():
    """Each row comes eight times, so folds that split the copies reward a model for remembering them."""
    rng = np.random.default_rng(0)
    groups = np.arange(60).repeat(8)
    X, y = rng.normal(size=(60, 50))[groups], rng.integers(2, size=60)[groups]
    apart, together = (LeastSquaresClassifier("auto").fit(X, y, groups=each) for each in (None, groups))
    assert together.model_.to_dict()["alpha"] > 30 * apart.model_.to_dict()["alpha"]
    assert together.predict(X).shape == y.shape
