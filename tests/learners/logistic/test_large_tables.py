"""The survey and the sampled Hessian, which only large tables get. Their thresholds are lowered here."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import statsmodels.api as sm
from scipy.special import softmax

import streamlin
from streamlin.blocks.block import Block
from streamlin.blocks.importance import least_chance
from streamlin.blocks.tail import Tail
from streamlin.learners.logistic import pilot, preview, sampled_hessian
from streamlin.states.derivatives import Coefficients, Derivatives
from tools.write_golden import cut_short

ROWS = 40_000


@pytest.fixture(autouse=True)
def small_pilot(monkeypatch):
    for module in (pilot, preview):
        monkeypatch.setattr(module, "PILOT_ROWS", 4000)
    monkeypatch.setattr("streamlin.learners.logistic.learner.SMALL_DATA", 0)


@pytest.fixture
def sampling(monkeypatch):
    """Returns the share of the rows that each block's Hessian took."""
    monkeypatch.setattr(sampled_hessian, "_LEAST_SAVING", 0)
    monkeypatch.setattr(sampled_hessian, "_ROWS_A_COEFFICIENT", 150)
    shares, update = [], Derivatives.update
    monkeypatch.setattr(Derivatives, "update", lambda state, b: shares.append(state.hessian_share) or update(state, b))
    return shares


def sorted_table(path, classes):
    """In order of its months, with a heavy tail and a level of forty rows."""
    rng = np.random.default_rng(classes)
    month = np.sort(rng.integers(0, 12, ROWS))
    shop = np.where(rng.random(ROWS) < 0.001, 3, rng.integers(0, 3, ROWS))
    frame = pd.DataFrame(
        {"x": rng.lognormal(0, 1, ROWS), "month": [f"m{m:02}" for m in month], "shop": shop.astype(str)}
    )
    frame["shop"] = "s" + frame["shop"]
    design = sm.add_constant(pd.get_dummies(frame, drop_first=True, dtype=float))
    scores = design.to_numpy() @ rng.normal(scale=0.4, size=(design.shape[1], classes))
    frame["y"] = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    pq.write_table(pa.Table.from_pandas(frame), path, row_group_size=ROWS // 4)
    return frame, design


def test_a_sorted_table_with_a_rare_level_takes_few_passes(tmp_path):
    frame, design = sorted_table(tmp_path / "t.parquet", 2)
    model = streamlin.fit(tmp_path / "t.parquet", alpha=0)
    oracle = sm.Logit(frame["y"], design).fit(disp=0, tol=1e-12)
    report = model._fitted.report
    assert report.converged and report.passes <= 4
    assert report.objective * ROWS == pytest.approx(-oracle.llf, abs=0.01**2 / 2)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_sampled_hessian_proves_no_more_than_is_true(tmp_path, sampling, classes):
    frame, design = sorted_table(tmp_path / "t.parquet", classes)
    model = streamlin.fit(tmp_path / "t.parquet", alpha=1e-12, threads=2)
    report = model._fitted.report
    assert report.converged and sampling[-1] < 1
    oracle = sm.MNLogit(frame["y"], design).fit(disp=0, tol=1e-12)
    probabilities = model.predict_proba(frame)
    # To second order, twice the divergence between two fits is their squared distance in standard errors.
    exact = softmax(np.column_stack([np.zeros(ROWS), design @ oracle.params]), axis=1)
    assert np.sqrt(((probabilities - exact) ** 2 / exact).sum()) <= report.distance + 1e-5 <= 0.01
    again = streamlin.fit(tmp_path / "t.parquet", alpha=1e-12, threads=1)
    assert np.array_equal(again.coef_, model.coef_)


def test_standard_errors_come_from_all_the_rows(tmp_path, sampling):
    frame, design = sorted_table(tmp_path / "t.parquet", 2)
    fitted = streamlin.fit(tmp_path / "t.parquet", alpha=0)._fitted
    assert min(sampling) < 1
    oracle = sm.Logit(frame["y"], design).fit(disp=0, tol=1e-12)
    assert fitted.std_error[1, 0] == pytest.approx(oracle.bse["x"], rel=1e-3)


def test_the_true_hessian_is_at_least_the_stated_share_of_a_sampled_one():
    rng = np.random.default_rng(0)
    x, labels = rng.standard_t(3, (3, 5000)), rng.integers(0, 2, 5000).astype(np.int32)
    layout = streamlin.fit(x.T, labels, model="lda")._fitted.layout
    at = Coefficients(layout, np.zeros(3), rng.normal(size=(4, 1)))
    block = Block(layout, list(x), Tail.empty(5000), labels, np.ones(5000))

    def hessian(**sampling):
        found = Derivatives.empty(at, 2, **sampling)
        found.update(block)
        return found.half_grams[0] + found.half_grams[0].T

    exact, sampled = hessian(), [hessian(hessian_share=0.1, seed=seed) for seed in range(200)]
    assert min(np.linalg.eigvalsh(exact - least_chance(0.1) * each)[0] for each in sampled) >= 0
    np.testing.assert_allclose(np.mean(sampled, axis=0), exact, atol=0.01 * np.abs(exact).max())


@pytest.mark.parametrize("activity", ["Pass 1, a survey", "Pass 2", "Pass 3"])
def test_a_fit_with_a_survey_resumes_to_the_same_bits(tmp_path, monkeypatch, sampling, activity):
    monkeypatch.setattr("streamlin.encoding.encoder._BATCH_ROWS", (1024, 1024))
    data = pa.Table.from_pandas(sorted_table(tmp_path / "t.parquet", 2)[0])
    cut_short(data, {}, activity, tmp_path / "checkpoint")
    resumed = streamlin.fit(data, checkpoint=tmp_path / "checkpoint")
    assert resumed._fitted.report.resumed and not resumed._fitted.report.warnings
    assert np.array_equal(resumed.coef_, streamlin.fit(data).coef_)
