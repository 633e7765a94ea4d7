"""Errors, deviances and joint tests, against statsmodels and against the truth of a simulation."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import streamlin
from streamlin.errors import LimitError, StreamlinWarning, UsageError
from streamlin.learners import sandwich
from streamlin.runners.threads import ThreadRunner
from tests.learners.tables import CountingSource, written

pytestmark = [
    pytest.mark.filterwarnings("error::streamlin.StreamlinWarning"),
    pytest.mark.filterwarnings("ignore:cov_"),
]
FEATURES = "x,city"
GROUPS = 60


def customers(rows=900, seed=0):
    rng = np.random.default_rng(seed)
    group, city = rng.integers(GROUPS, size=rows), rng.choice(list("bcde"), rows)
    x, offset = rng.normal(size=rows) + rng.normal(size=GROUPS)[group], rng.normal(size=rows) / 2
    score = x / 2 + (city == "c") + rng.normal(size=GROUPS)[group] + offset
    noisy = score + rng.logistic(size=rows)
    columns = {"x": 40 + x, "city": city, "g": [f"user {each}" for each in group], "o": offset}
    columns |= {"w": rng.integers(1, 4, rows), "logistic": (noisy > 0) * 1, "linear": score + noisy * np.abs(x)}
    return pd.DataFrame(columns | {"three": np.digitize(noisy, [-0.5, 1])})


FRAME = customers()


def matrix_of(frame):
    levels = pd.get_dummies(frame.city, prefix="city", prefix_sep="=", drop_first=True, dtype=float)
    return pd.concat([frame.x, levels], axis=1).assign(**{"(intercept)": 1.0})[["(intercept)", "x", *levels]]


def options_for(kind):
    return {
        "model": {"std_errors": "model"},
        "robust": {"std_errors": "robust"},
        "clustered": {"group": "g", "alpha": 0},
    }[kind]


def covariance_for(kind, frame):
    """The factor G / (G − 1) is left to the caller, since statsmodels would add another."""
    clusters = {"groups": frame.g.factorize()[0], "use_correction": False}
    return {"model": {}, "robust": {"cov_type": "HC0"}, "clustered": {"cov_type": "cluster", "cov_kwds": clusters}}[
        kind
    ]


def assert_matches(model, names, coef, covariance, rtol=1e-6):
    """The expected values have all the `names` of one class, and then those of the next."""
    table = model.coefficients().to_pandas()
    rows = np.flatnonzero(table.feature.isin(names))[: len(coef)]
    assert_allclose(table.coef[rows], coef, rtol=rtol, atol=1e-9)
    assert_allclose(table.std_error[rows], np.sqrt(np.diag(covariance)), rtol=rtol)
    units = np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
    assert_allclose(model.covariance_[np.ix_(rows, rows)] / units, covariance / units, atol=rtol)


def term_of(facts, name):
    return next(term for term in facts["terms"] if term["name"] == name)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", ["model", "robust", "clustered"])
@pytest.mark.parametrize("method", ["logistic", "linear"])
def test_everything_matches_statsmodels(method, kind, weighted, tmp_path):
    more = {"weight": "w", "offset": "o"} if weighted else {}
    streamlin.fit(FRAME, model=method, target=method, features=FEATURES, **options_for(kind), **more).save(
        tmp_path / "m"
    )
    model, matrix = streamlin.load(tmp_path / "m"), matrix_of(FRAME)
    family = sm.families.Binomial() if method == "logistic" else sm.families.Gaussian()
    given = {"offset": FRAME.o, "freq_weights": FRAME.w} if weighted else {}
    counted = sm.GLM(FRAME[method], matrix, family, **given).fit(tol=1e-13, use_t=method == "linear")
    peer = counted
    if kind != "model":
        given = {"offset": FRAME.o, "var_weights": FRAME.w} if weighted else {}
        peer = sm.GLM(FRAME[method], matrix, family, **given).fit(tol=1e-13, **covariance_for(kind, FRAME))
    covariance = peer.cov_params().to_numpy() * (GROUPS / (GROUPS - 1) if kind == "clustered" else 1)
    assert_matches(model, matrix.columns, peer.params, covariance)
    facts = model.to_dict()
    assert (facts["std_errors"], facts.get("groups")) == (kind, GROUPS if kind == "clustered" else None)
    figures = [facts[name] for name in ("deviance", "null_deviance", "aic", "bic")]
    assert_allclose(figures, [counted.deviance, counted.null_deviance, counted.aic, counted.bic_llf], rtol=1e-8)
    for name, rows in {"x": [1], "city": [2, 3, 4]}.items():
        found, contrasts = term_of(facts, name), np.eye(5)[rows]
        wald = peer.wald_test(contrasts, cov_p=covariance, use_f=False, scalar=True)
        assert (found["chi2"], found["chi2_df"]) == (pytest.approx(wald.statistic, rel=1e-6), len(rows))
        assert_allclose(found["p_value"], peer.wald_test(contrasts, cov_p=covariance, scalar=True).pvalue, rtol=1e-4)


def multinomial(frame, kind="model"):
    """statsmodels takes the first class as its reference, so the last is moved there."""
    matrix = matrix_of(frame)
    peer = sm.MNLogit((frame.three.to_numpy() + 1) % 3, matrix.to_numpy()).fit(disp=0, tol=1e-12)
    coef, bread = peer.params.T.ravel(), peer.cov_params()
    scores = pd.DataFrame(peer.model.score_obs(coef))
    scores = (
        scores.groupby(frame.g.to_numpy()).sum() * np.sqrt(GROUPS / (GROUPS - 1)) if kind == "clustered" else scores
    )
    return peer, matrix.columns, coef, bread if kind == "model" else bread @ (scores.T @ scores).to_numpy() @ bread


@pytest.mark.parametrize("kind", ["model", "robust", "clustered"])
def test_three_classes_match_statsmodels(kind):
    model = streamlin.fit(FRAME, target="three", features=FEATURES, **options_for(kind))
    peer, names, coef, covariance = multinomial(FRAME, kind)
    assert_matches(model, names, coef, covariance)
    facts, own = model.to_dict(), [2, 3, 4, 7, 8, 9]
    figures = [facts[name] for name in ("deviance", "null_deviance", "aic", "bic")]
    assert_allclose(figures, [-2 * peer.llf, -2 * peer.llnull, peer.aic, peer.bic], rtol=1e-7)
    chi2 = coef[own] @ np.linalg.solve(covariance[np.ix_(own, own)], coef[own])
    assert (term_of(facts, "city")["chi2"], term_of(facts, "city")["chi2_df"]) == (pytest.approx(chi2), 6)
    assert model.coefficients()["class"].to_pylist() == [0] * 6 + [1] * 6 + [2] * 6


@pytest.mark.parametrize("kind", ["model", "clustered"])
def test_a_line_through_the_origin_has_no_error_for_an_intercept(kind):
    model = streamlin.fit(FRAME, model="linear", target="linear", features="x,o", intercept=False, **options_for(kind))
    peer = sm.OLS(FRAME.linear, FRAME[["x", "o"]]).fit(**covariance_for(kind, FRAME))
    assert_allclose(
        model.covariance_[1:, 1:], peer.cov_params() * (GROUPS / (GROUPS - 1) if kind == "clustered" else 1)
    )
    assert np.isnan(model.covariance_[0]).all()
    assert model.to_dict()["aic"] == pytest.approx(peer.aic)


@pytest.mark.parametrize("options", [{}, {"solver": "lbfgs"}, {"alpha": 0.02, "l1_ratio": 1}, {"alpha": "per-term"}])
def test_a_penalised_fit_has_the_deviance_of_its_predictions_and_no_tests(options):
    model = streamlin.fit(FRAME, target="logistic", features=FEATURES, group="g", **options)
    facts, own = model.to_dict(), model.predict_proba(FRAME)[np.arange(len(FRAME)), FRAME.logistic]
    assert facts["deviance"] == pytest.approx(-2 * np.log(own).sum(), rel=1e-7)
    assert model.covariance_ is None
    assert "chi2" not in term_of(facts, "city")
    assert "--alpha 0 for errors clustered by 'g'" in facts["no_inference"]


def test_the_intercept_only_model_has_its_figures_by_default():
    facts = streamlin.fit(FRAME, target="logistic", terms="1").to_dict()
    peer = sm.Logit(FRAME.logistic, np.ones(len(FRAME))).fit(disp=0)
    found = [facts["intercept_std_error"][0], facts["deviance"], facts["null_deviance"], facts["aic"]]
    assert_allclose(found, [peer.bse.iloc[0], -2 * peer.llf, -2 * peer.llf, peer.aic], rtol=1e-7)


@pytest.mark.parametrize("kind", ["model", "clustered"])
@pytest.mark.parametrize(("target", "label"), [("logistic", 0), ("three", 0), ("three", 2)])
@pytest.mark.parametrize("level", ["a", "z"])
def test_a_separated_level_leaves_the_others_the_errors_of_the_other_rows(level, target, label, kind):
    frame = pd.concat([FRAME, FRAME.head(1).assign(city=level, **{target: label})], ignore_index=True)
    with pytest.warns(StreamlinWarning, match=f"'city={level}' can rule out.*min_rows") as caught:
        model = streamlin.fit(frame, target=target, features=FEATURES, **options_for(kind))
    assert ("'city=b' is the reference level instead" in str(caught[0].message)) == (level == "a")
    rest = streamlin.fit(FRAME, target=target, features=FEATURES, **options_for(kind))
    expected = rest.coefficients().drop_columns("term").drop_null()
    estimated = np.flatnonzero(np.isfinite(rest.covariance_.diagonal()))
    names = expected["feature"].to_pylist()
    assert_matches(model, names, expected["coef"], rest.covariance_[np.ix_(estimated, estimated)], rtol=1e-5)
    assert np.isnan(model.std_error_[:, model.feature_names_.index(f"city={level}")]).all()
    assert term_of(model.to_dict(), "city")["chi2"] == pytest.approx(term_of(rest.to_dict(), "city")["chi2"])
    assert "no finite estimate" in " ".join(model.summary().split())


def test_the_advice_on_min_rows_ends_the_separation():
    frame = pd.concat([FRAME, FRAME.head(2).assign(city=["y", "z"], logistic=0)], ignore_index=True)
    with pytest.warns(StreamlinWarning) as caught:
        streamlin.fit(frame, target="logistic", features=FEATURES, alpha=0)
    terms = str(caught[0].message).split("--terms '")[1].split("'")[0]
    assert streamlin.fit(frame, target="logistic", features=FEATURES, terms=terms, alpha=0).to_dict()["converged"]


def test_the_advice_on_knots_ends_the_separation():
    frame = FRAME.assign(logistic=FRAME.logistic * (FRAME.x > FRAME.x.quantile(0.1)))
    options = {"target": "logistic", "features": "x", "std_errors": "model"}
    with pytest.warns(StreamlinWarning, match=r"Give 'curve\(x\)' fewer knots.*--std-errors turn off"):
        streamlin.fit(frame, terms="curve(x)", **options)
    assert streamlin.fit(frame, terms="curve(x, knots=4)", **options).to_dict()["converged"]


def test_a_term_whose_row_is_crowded_out_keeps_its_test():
    frame = FRAME.assign(noise=np.arange(len(FRAME)) % 2 == 0)
    model = streamlin.fit(frame, target="logistic", features="noise", terms="bins(x)", alpha=0)
    (row,) = [line.split() for line in model.summary(top=3).splitlines() if line.startswith("noise (joint)")]
    assert row[2:5] == ["1", "df", f"{term_of(model.to_dict(), 'noise')['chi2']:.2f}"]
    assert "noise (joint)" not in model.summary()


def test_against_a_chosen_reference_that_is_separated_only_the_other_terms_have_errors():
    frame = pd.concat([FRAME, FRAME.head(1).assign(city="a")], ignore_index=True)
    with pytest.warns(StreamlinWarning, match="'city=a' can rule out"):
        model = streamlin.fit(frame, target="logistic", features="x", terms="category(city, reference='a')", alpha=0)
    found = model.coefficients().drop_columns("term").drop_null()
    assert found["feature"].to_pylist() == ["x"]
    assert_allclose(found["std_error"], sm.Logit(FRAME.logistic, matrix_of(FRAME)).fit(disp=0).bse["x"], rtol=1e-6)


def test_a_level_that_lacks_one_of_three_classes_keeps_the_error_of_its_other_contrast():
    frame = FRAME[(FRAME.city != "e") | (FRAME.three != 0)]
    with pytest.warns(StreamlinWarning, match="'city=e' can rule out"):
        model = streamlin.fit(frame, target="three", features="city", alpha=0)
    counts = frame.groupby(["city", "three"]).size()
    woolf = np.sqrt(sum(1 / counts[city, label] for city in "be" for label in (1, 2)))
    assert_allclose(model.std_error_[:, -1], [np.nan, woolf, np.nan], rtol=1e-6)


@pytest.mark.parametrize("method", ["logistic", "linear"])
def test_clustering_takes_one_more_pass_and_threads_change_no_bit(method, tmp_path):
    path = written(tmp_path / "data.parquet", pd.concat([FRAME] * 170), 40_000)
    options = {"model": method, "target": method, "features": FEATURES, "alpha": 0}
    one, three = (streamlin.fit(path, group="g", threads=threads, **options) for threads in (1, 3))
    assert_array_equal(one.covariance_, three.covariance_)
    # Copies within a group tell nothing new.
    assert_allclose(one.std_error_, streamlin.fit(FRAME, group="g", **options).std_error_, rtol=1e-6)
    assert one.to_dict()["passes"] == streamlin.fit(path, **options).to_dict()["passes"] + 1


@pytest.mark.parametrize("method", ["logistic", "linear"])
@pytest.mark.parametrize(
    ("numbering", "is_listed"),
    [
        (lambda codes: 3 * codes - 50, False),
        (lambda codes: codes + (2**63 - GROUPS), False),
        (lambda codes: codes * 10**9, True),
        (lambda codes: pd.array(np.where(codes, codes, None), "Int64"), True),
    ],
)
def test_groups_whose_numbers_a_footer_bounds_are_not_listed(method, numbering, is_listed, tmp_path, monkeypatch):
    frame, scans = pd.concat([FRAME] * 5), []
    options = {"model": method, "target": method, "features": FEATURES, "group": "g", "alpha": 0}
    expected = streamlin.fit(written(tmp_path / "named.parquet", frame.astype({"g": str}), 1000), **options)
    path = written(tmp_path / "data.parquet", frame.assign(g=numbering(frame.g.factorize()[0])), 1000)
    listed_groups = sandwich._listed_groups
    monkeypatch.setattr(sandwich, "_listed_groups", lambda *given: scans.append(1) or listed_groups(*given))
    # Without a cache of blocks, only the last pass reads the groups.
    monkeypatch.setattr(ThreadRunner, "keep_blocks", lambda *_: None)
    found = streamlin.fit(path, **options)
    assert bool(scans) == is_listed
    assert found.to_dict()["groups"] == GROUPS
    assert_allclose(found.covariance_, expected.covariance_, rtol=1e-7)


def test_a_stream_is_read_again_from_a_copy():
    options = {"model": "linear", "target": "linear", "features": FEATURES, "group": "g"}
    batches = iter(pa.Table.from_pandas(FRAME).to_batches(200))
    assert_allclose(streamlin.fit(batches, **options).covariance_, streamlin.fit(FRAME, **options).covariance_)


@pytest.mark.parametrize("far", [1e9, 1e20])
def test_a_far_value_of_which_the_model_is_certain_changes_no_clustered_error(far):
    frame = pd.concat([FRAME, FRAME.head(1).assign(x=far, logistic=1)], ignore_index=True)
    options = {"target": "logistic", "features": FEATURES, "group": "g", "alpha": 0}
    model = streamlin.fit(frame, **options)
    assert_allclose(model.std_error_, streamlin.fit(FRAME, **options).std_error_, rtol=1e-5)


def test_too_many_groups_are_refused_before_the_fit():
    rows = 600_000
    source = CountingSource(pa.table({"x": np.arange(rows) % 7, "g": np.arange(rows), "y": np.arange(rows) % 5 / 2}))
    with pytest.raises(LimitError, match=r"'g' has [\d,]+ groups or more.*--std-errors model"):
        streamlin.fit(source, model="linear", target="y", features="x", group="g", memory="262MB")
    assert sum(source.batches) < rows


def test_few_groups_get_a_warning_and_no_joint_test_that_they_cannot_bear():
    options = {"target": "logistic", "features": FEATURES, "group": "g", "alpha": 0}
    with pytest.warns(StreamlinWarning, match="only 3 groups"):
        facts = streamlin.fit(FRAME.assign(g=FRAME.w), **options).to_dict()
    assert ["chi2" in term for term in facts["terms"]] == [True, False]
    with pytest.warns(StreamlinWarning, match="so uneven"):
        streamlin.fit(FRAME.assign(g=FRAME.g.where(FRAME.w == 1)), **options)
    assert "one group" in streamlin.fit(FRAME.assign(g=1), **options).to_dict()["no_inference"]


def test_errors_that_single_units_decide_are_withheld_or_named():
    options = {"model": "linear", "target": "linear"}
    assert "single groups decide" in streamlin.fit(FRAME, features="g", group="g", **options).to_dict()["no_inference"]
    lone = pd.concat([FRAME, FRAME.head(1).assign(city="z")], ignore_index=True)
    with pytest.warns(StreamlinWarning, match="'city=z': single rows decide"):
        streamlin.fit(lone, features="city", intercept=False, std_errors="robust", **options)


def test_a_holdout_of_groups_is_not_said_to_go_by_the_places_of_rows():
    model = streamlin.fit(FRAME, target="logistic", features=FEATURES, group="g", holdout=0.3)
    assert not model.evaluate(FRAME[::-1], held_out=True)["warnings"]
    with pytest.warns(StreamlinWarning, match="the groups of 'g' that its holdout would keep back"):
        model.evaluate(customers(seed=1), held_out=True)


def test_what_cannot_read_the_rows_again_says_so():
    options = {"model": "linear", "target": "linear", "features": FEATURES}
    assert "second pass" in streamlin.Trainer(group="g", **options).partial_fit(FRAME).model().to_dict()["no_inference"]
    with pytest.raises(UsageError, match="std_errors"):
        streamlin.Trainer(std_errors="robust", **options)
    with pytest.raises(UsageError, match="--passes 1"):
        streamlin.fit(FRAME, std_errors="robust", passes=1, **options)


@pytest.mark.parametrize("dependence", ["class weights", "groups"])
def test_95_intervals_in_100_cover_the_truth(dependence):
    """Each fit gives 20 intervals. A group's rows share most of their features and of their noise."""
    rng, width, covered = np.random.default_rng(0), 20, []
    truth = np.linspace(-0.3, 0.3, width)
    for _ in range(50):
        if dependence == "groups":
            group = rng.permutation(np.arange(3000) % 600)
            x = rng.normal(size=(600, width))[group] + rng.normal(size=(3000, width)) / 2
            noise = np.where(rng.random(3000) < 0.8, rng.logistic(size=600)[group], rng.logistic(size=3000))
            columns, options = {"g": group, "y": x @ truth + noise > 0}, {"group": "g"}
        else:
            x = rng.normal(size=(6000, width))
            columns, options = {"y": x @ truth + rng.logistic(size=6000) > 2}, {"class_weight": "balanced"}
        data = pa.table({f"x{index}": column for index, column in enumerate(x.T)} | columns)
        table = streamlin.fit(data, target="y", alpha=0, **options).coefficients().slice(1)
        covered.append((table["ci_low"].to_numpy() < truth) & (truth < table["ci_high"].to_numpy()))
    assert 0.93 <= np.mean(covered) <= 0.97


def test_many_tasks_and_a_checkpoint_give_the_same_errors_and_null_deviance(tmp_path, monkeypatch):
    options = {"target": "logistic", "features": FEATURES, "group": "g", "offset": "o", "alpha": 0}
    whole = streamlin.fit(FRAME, **options).to_dict()
    monkeypatch.setattr("streamlin.encoding.encoder._BATCH_ROWS", (128, 128))
    path = written(tmp_path / "data.parquet", FRAME.sort_values("logistic"), 300)
    parts = streamlin.fit(path, checkpoint=tmp_path / "saved", checkpoint_every=0, **options).to_dict()
    assert parts["null_deviance"] == pytest.approx(whole["null_deviance"], rel=1e-9)
    assert_allclose(np.array(parts["std_error"], float), np.array(whole["std_error"], float), rtol=1e-6)
