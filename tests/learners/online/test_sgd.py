import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from statsmodels.discrete.discrete_model import Logit

import streamlin
from tests.learners.online.data import draw, log_loss, mixed_table, table_of

pytestmark = pytest.mark.filterwarnings("error::streamlin.StreamlinWarning")


def sgd(*data, **options):
    return streamlin.fit(*data, solver="sgd", **options)


def optimum(x, y, alpha=None, **options):
    strength = 1.0 if alpha is None else 1 / (alpha * len(y))
    return LogisticRegression(C=strength, solver="newton-cholesky", tol=1e-10, **options).fit(x, y)


def standardized(x):
    return (x - x.mean(axis=0)) / x.std(axis=0)


def test_one_untuned_pass_over_flights_sorted_by_date(shared):
    path, features = shared / "flights.parquet", "distance,sched_arr_time,carrier,origin,dest,time_hour"
    model = sgd(path, target="arr_delay > 15", features=features, passes=1)
    report = model._fitted.report
    assert (report.rows, report.skipped_rows, report.passes, len(model.feature_names_)) == (327_346, 9_430, 1, 163)
    assert 0 < model.evaluate(path)["log_loss"] - 0.506125 < 3e-3
    assert report.curve[-1] == (1.0, report.progressive_loss)
    assert 0.506125 < report.progressive_loss < 0.547772


@pytest.mark.parametrize(("name", "best"), [("spambase/spambase.data", 0.205356), ("libsvm/a9a", 0.322784)])
def test_small_real_data_gets_passes_enough(shared, name, best):
    assert sgd(shared / name).evaluate(shared / name)["log_loss"] == pytest.approx(best, abs=1e-3)


@pytest.mark.parametrize("classes", [2, 4])
def test_one_pass_is_within_sampling_error_of_the_optimum(classes):
    x, y = draw(100_000, 10, classes)
    best = log_loss(optimum(standardized(x), y), standardized(x), y)
    # The optimum's own excess over the true model is parameters / 2 rows.
    assert log_loss(sgd(x, y, passes=1), x, y) - best < 11 * (classes - 1) / (2 * len(y))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("alpha", [None, 0.05])
@pytest.mark.parametrize("case", ["standardized", "raw", "origin", "sparse"])
def test_the_penalised_optimum_is_scikit_learn_s(classes, alpha, case):
    x, y = draw(2000, 3, classes)
    x *= [30, 1, 0.03]
    seen = standardized(x) if case == "standardized" else x
    expected = optimum(seen, y, alpha, fit_intercept=case != "origin").predict_proba(seen)
    data = sparse.csr_array(x) if case == "sparse" else x
    model = sgd(data, y, alpha=alpha, standardize=case == "standardized", intercept=case != "origin")
    np.testing.assert_allclose(model.predict_proba(data), expected, atol=0.01)
    assert model._fitted.report.alpha == (alpha or 1 / 2000)


@pytest.mark.parametrize("average", [True, False])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_l1_finds_the_exact_zeros(average, form):
    rng = np.random.default_rng(0)
    x = standardized(rng.normal(size=(4000, 20)))
    y = x[:, :3] @ [2, -1, 0.5] + rng.logistic(size=4000) > 0
    lasso = Logit(y, np.column_stack([np.ones(4000), x])).fit_regularized(alpha=np.r_[0, [0.03 * 4000] * 20], disp=0)
    exact = lasso.params[None, 1:]
    coef = sgd(form(x), y, alpha=0.03, l1_ratio=1, average=average, passes=100).coef_
    np.testing.assert_array_equal(coef != 0, exact != 0)
    if average:  # the last step alone keeps its noise
        np.testing.assert_allclose(coef, exact, atol=0.02)


def test_without_a_penalty_it_takes_the_same_references_as_newton():
    table = mixed_table(5000, classes=3)
    table = table.set_column(3, "city", pa.array(np.random.default_rng(5).choice(["a", "b", "c", None], 5000)))
    model, exact = sgd(table, alpha=0), streamlin.fit(table, alpha=0)
    np.testing.assert_array_equal(model.coef_ == 0, exact.coef_ == 0)
    np.testing.assert_allclose(model.coef_, exact.coef_, rtol=0.01, atol=0.01)
    np.testing.assert_allclose(model.intercept_, exact.intercept_, rtol=0.01, atol=0.01)


def test_weights_count_as_repeats_and_balance_classes():
    x, y = draw(3000)
    weights = np.where(y == 1, 3.0, 1.0) * (np.arange(3000) % 7 > 0)
    table, z = table_of(x, y, w=weights), standardized(x)
    expected = LogisticRegression(tol=1e-10).fit(z, y, sample_weight=weights).predict_proba(z)
    np.testing.assert_allclose(sgd(table, weight="w").predict_proba(table), expected, atol=0.01)
    expected = optimum(z, y, class_weight="balanced").predict_proba(z)
    np.testing.assert_allclose(sgd(x, y, class_weight="balanced").predict_proba(x), expected, atol=0.01)


def test_the_first_pass_foretells_the_default_alpha_from_the_weights():
    table = table_of(*draw(500), w=np.full(500, 0.01))
    expected = sgd(table, weight="w", passes=1, alpha=1 / 5).coef_
    with pytest.warns(streamlin.StreamlinWarning, match="default alpha"):
        model = sgd(table, weight="w", passes=1)
    np.testing.assert_allclose(model.coef_, expected, rtol=1e-9)


def test_the_average_weighs_step_t_by_its_root_and_starts_with_the_class(monkeypatch):
    """The fourth class first occurs in row 17. With L1 and no intercept, the coefficients are not recentred."""
    monkeypatch.setattr("streamlin.learners.online.state._FIRST_ROWS", (16, 16))
    x, y = np.random.default_rng(0).normal(size=(30, 2)), np.r_[np.arange(16) % 3, np.arange(3, 17) % 4]
    options = {"alpha": 1e-9, "l1_ratio": 0.5, "intercept": False, "shuffle": False}
    last, mean = (streamlin.Trainer(average=each, **options).partial_fit(x[:16], y[:16]) for each in (False, True))
    roots, early = np.sqrt(np.arange(1, 31)), mean.model().coef_
    steps = [last.partial_fit(x[[row]], y[[row]]).model().coef_ for row in range(16, 30)]
    late = np.average(steps, axis=0, weights=roots[16:])
    expected = [*np.average([early, late[:3]], axis=0, weights=[roots[:16].sum(), roots[16:].sum()]), late[3]]
    np.testing.assert_allclose(mean.partial_fit(x[16:], y[16:]).model().coef_, expected, rtol=1e-9)


def test_offsets_and_scales_change_no_probability():
    x, y = draw(3000)
    wild = x * [1, 1e4, 1e-4, 1] + [0, 0, 0, 1e9]
    np.testing.assert_allclose(
        sgd(wild, y, passes=3).predict_proba(wild), sgd(x, y, passes=3).predict_proba(x), atol=1e-6
    )


def test_a_huge_alpha_leaves_the_log_odds():
    x, _ = draw(2000)
    model = sgd(x, np.arange(2000) < 100, alpha=1e12)
    np.testing.assert_allclose(model.coef_, 0, atol=1e-9)
    np.testing.assert_allclose(model.intercept_, np.log(0.05 / 0.95), atol=2e-3)


def test_a_constant_gets_zero_and_a_duplicate_its_half():
    x, y = draw(2000)
    with pytest.warns(streamlin.StreamlinWarning, match="Constant.*'x4'"):
        coef = sgd(np.column_stack([x, np.full(2000, 0.1), x[:, 0]]), y).coef_[0]
    assert coef[4] == 0
    assert coef[5] == pytest.approx(coef[0], rel=1e-6)


def test_one_wild_value_does_not_stop_the_learning():
    x, y = draw(60_000)
    wild = x.copy()
    wild[10_500] *= 1e12
    best = log_loss(optimum(standardized(x), y), standardized(x), y)
    with pytest.warns(
        streamlin.StreamlinWarning, match="no better than a constant"
    ):  # on the wild row, it is far worse
        model = sgd(wild, y, shuffle=False, passes=1)
    assert log_loss(model, x, y) - best < 1e-3


def test_a_million_sparse_features():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 5000)
    columns = np.column_stack([y * 10 + rng.integers(0, 10, 5000), rng.integers(20, 10**6, (5000, 5))])
    x = sparse.csr_array((np.full(30_000, 1e3), columns.ravel(), np.arange(0, 30_001, 6)), (5000, 10**6))
    model = sgd(x, y, passes=1)
    assert model.coef_.shape == (1, 10**6)
    assert np.count_nonzero(model.coef_) == len(np.unique(columns))
    assert (model.predict(x) == y).all()
