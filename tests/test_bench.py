"""The benchmark's generators, oracle, measurements and report. Nothing here depends on speed."""

import subprocess

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from sklearn.datasets import load_svmlight_file
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss

from bench import generators, public_data, release, results, sparse_oracle
from bench.__main__ import main
from bench.chart import draw_chart
from bench.group import Group
from bench.groups import GROUPS, lda
from bench.jobs import STREAMLIN, Check, Job, as_released, decode, peer, slow
from bench.oracle import moments_of, optimum_of
from bench.process import JobFailed, run_python
from bench.report import results_page, targets_page
from bench.results import GroupRun, Result
from bench.runner import Runner
from bench.targets import Target, per_row, speedup
from bench.vw_cache import examples
from bench.workloads import WORKLOADS, Store, whole_or_absent, write_parquet


def arrays(table):
    *features, labels = (column.to_numpy() for column in table.columns)
    return np.column_stack(features).astype(float), labels


def test_tall_is_ill_conditioned_and_badly_scaled():
    x, y = arrays(pa.concat_tables(generators.tall(60_000)))
    assert x.shape == (60_000, 28)
    assert 700 < np.linalg.cond(np.corrcoef(x.T)) < 1400
    assert [x.std(axis=0).min(), x.std(axis=0).max()] == pytest.approx([0.01, 1000], rel=0.02)
    assert set(y) == {0, 1}


def test_sorted_holds_the_rows_of_tall():
    tall = pa.concat_tables(generators.tall(70_000))
    assert pa.concat_tables(generators.tall_by_label(70_000)).equals(tall.sort_by("label"))
    assert pa.concat_tables(generators.tall(100)).equals(tall.slice(0, 100))


def test_clicks_has_nulls_skewed_levels_and_a_quarter_of_positives():
    (table,) = generators.clicks(50_000)
    assert table.num_columns == 13 + 26 + 1
    assert all(table[f"count{j}"].null_count for j in range(13))
    assert pc.count_distinct(table["token0"]).as_py() == 10
    assert 10_000 < pc.count_distinct(table["token25"]).as_py() < 30_000
    assert pc.mean(table["label"]).as_py() == pytest.approx(0.25, abs=0.01)


def test_every_format_holds_the_same_rows(tmp_path):
    store = Store(tmp_path, scale=1e-6)
    x, y = arrays(pq.read_table(store.path("tall")))
    sparse, labels = load_svmlight_file(store.path("libsvm-1x"))
    for other_x, other_y in [
        arrays(pyarrow.csv.read_csv(store.path("csv-1x"))),
        arrays(pyarrow.csv.read_csv(store.path("gzip-1x"))),
        arrays(pa.ipc.open_file(store.path("arrow-1x")).read_all()),
        (sparse.toarray(), labels),
    ]:
        np.testing.assert_array_equal(other_x.astype(np.float32), x)
        np.testing.assert_array_equal(other_y, y)


def test_an_interrupted_write_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), whole_or_absent(tmp_path / "data") as unfinished:
        unfinished.write_text("half")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_vowpal_wabbit_gets_scaled_numbers_indicators_and_levels():
    table = pa.table({"count": [5, None], "token": ["a", "b"], "label": [1, 0]})
    assert examples(table, mean=[2], scale=[2]).to_pybytes() == b"1 | 0:1.5 c1=a\n-1 | missing0 c1=b\n"


@pytest.fixture(scope="module", params=[2, 4], ids="{} classes".format)
def problem(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("oracle") / "data.parquet"
    write_parquet(generators.dense(20_000, columns=6, classes=request.param), path)
    return path, *arrays(pq.read_table(path))


def test_oracle_agrees_with_scikit_learn_on_logistic_regression(problem):
    path, x, y = problem
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    model = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(z, y)
    coef = model.coef_ / x.std(axis=0)
    optimum = optimum_of(path)
    theta = moments_of(path).theta(coef, model.intercept_ - coef @ x.mean(axis=0))
    assert optimum.standard_errors(theta) < 1e-5
    expected = [log_loss(y, model.predict_proba(z)), 1 - model.score(z, y)]
    assert optimum.loss_and_error_rate == pytest.approx(expected, rel=1e-7)


def test_a_standard_error_costs_half_a_unit_of_log_likelihood(problem):
    path, x, y = problem
    optimum, z = optimum_of(path), np.column_stack([(x - x.mean(axis=0)) / x.std(axis=0), np.ones(len(y))])

    def summed_loss(theta):
        odds = np.column_stack([np.ones(len(y)), np.exp(z @ theta.T)])
        return log_loss(y, odds / odds.sum(axis=1, keepdims=True), normalize=False)

    step = np.random.default_rng(0).normal(scale=0.01, size=optimum.theta.shape)
    below, at, above = (summed_loss(optimum.theta + sign * step) for sign in (-1, 0, 1))
    assert optimum.standard_errors(optimum.theta + step) ** 2 == pytest.approx(below - 2 * at + above, rel=0.01)


def test_oracle_agrees_with_scikit_learn_on_the_one_pass_models(problem):
    path, x, y = problem
    moments, classes = moments_of(path), y.max() + 1
    model = Ridge(alpha=0, solver="svd").fit(x, np.eye(classes)[y])
    assert moments.relative_error(moments.theta(model.coef_, model.intercept_), moments.least_squares()) < 1e-8

    # scikit-learn divides the scatter by n rather than n − K, which scales all but the priors' term.
    model = LinearDiscriminantAnalysis(solver="lsqr").fit((x - x.mean(axis=0)) / x.std(axis=0), y)
    theta = np.column_stack([model.coef_, model.intercept_])
    theta = theta if classes == 2 else theta[1:] - theta[0]
    priors = np.zeros_like(theta)
    priors[:, -1] = np.log(model.priors_[1:] / model.priors_[0])
    np.testing.assert_allclose((theta - priors) * (1 - classes / len(y)) + priors, moments.lda(), atol=1e-8)


def test_peak_memory_is_the_childs_alone():
    ballast = np.ones(200_000_000, np.uint8)
    assert run_python(["-c", "pass"], 60).peak_mb < 50 < ballast.nbytes / 1e6
    assert 100 < run_python(["-c", "b'x' * 100_000_000"], 60).peak_mb < 150


def test_a_process_that_fails_or_hangs_says_so():
    with pytest.raises(JobFailed, match="exit status 1: ZeroDivisionError"):
        run_python(["-c", "1 / 0"], 60)
    with pytest.raises(subprocess.TimeoutExpired):
        run_python(["-c", "import signal; signal.pause()"], 0.2)


def test_jobs_take_turns_and_wrong_answers_show(tmp_path):
    def saying(label, answer):
        code = f"import json; print(json.dumps(dict({answer})))"
        return Job("test", label, "tall", ("-c", code), Check.LEAST_SQUARES)

    zeros, short = saying("zeros", "coef=[[0] * 28], intercept=[0]"), saying("short", "rows=7")
    right = peer("NumPy", "Gram loop", "tall", "numpy_gram {data} 2", Check.LEAST_SQUARES)
    runner = Runner(Store(tmp_path, 1e-6), repeats=2, time_limit=60, warm_up=False)
    runs = list(runner.run([zeros, short, right]))
    assert [job for job, _ in runs][:4] == [zeros, short, right, zeros]
    outcome = dict(runs)
    assert outcome[zeros].accuracy == pytest.approx(1)
    assert outcome[right].accuracy < 1e-9
    assert outcome[short].failure == "used 7 of 2,000 rows"


def measured(job, *times, **more):
    return {job.name: Result(job.tool, job.label, job.workload, times=list(times), **{"peak_mb": 90} | more)}


def test_targets_are_judged_on_medians_bounds_and_accuracy():
    ours, quick, slow = lda("tall"), decode("tall"), decode("wide")
    target = Target("", speedup(ours, quick, slow, within=1), "≥", 2)
    base = measured(ours, 1, 2, 9) | measured(quick, 3, accuracy=5)
    assert target.judge(base | measured(slow, 8, accuracy=0.5)) == ("4×", "met")
    assert target.judge(base | measured(slow, 3, accuracy=0.5)) == ("1.5×", "**missed**")
    assert target.judge(base | measured(slow, stopped_after=10)) == ("over 5×", "met")
    assert target.judge(base | measured(slow, stopped_after=3)) == ("over 1.5×", "not measured")
    assert target.judge(base | measured(slow, failure="no"))[1] == "not measured"


def test_the_cost_of_a_row_leaves_out_start_up():
    small, large = lda("tall"), lda("tall-100m")
    assert per_row(small, large)(measured(small, 3, rows=10) | measured(large, 21, rows=100)) == 0.2


@pytest.fixture
def full_run():
    runs = {name: GroupRun("A machine.") for name in GROUPS}
    for name, group in GROUPS.items():
        for job in group.jobs:
            rows = WORKLOADS[job.workload].rows if job.workload else None
            facts = {
                "rows": rows,
                "file_mb": 1,
                "passes": 2,
                "distance": 1,
                "converged": True,
                "accuracy": job.check and 0.5,
            }
            runs[name].results |= measured(job, 1 + (rows or 0) / 1e7, check=job.check and job.check.name, **facts)
    return runs


def test_every_target_is_measured_by_the_jobs_of_its_group(full_run):
    assert all(len(full_run[name].results) == len(group.jobs) for name, group in GROUPS.items())
    page = targets_page(full_run)
    assert "not measured" not in page
    assert "| logistic | `tall`: passes | ≤ 3 | 2 | met |" in page


def test_report_shows_results_failures_and_time_limits(full_run, tmp_path):
    *_, glum, _, dask_ml = full_run["logistic"].results.values()
    glum.failure, dask_ml.stopped_after = "a | b", 150
    results.save(full_run, tmp_path / "results.json")
    assert results.load(tmp_path / "results.json") == full_run
    page = results_page(full_run)
    assert "| tall | streamlin | logistic | 2.00 | 1 | 5 | 90 | 2 | 0.5 standard errors |" in page
    assert "| failed |  |  |  |  | `a \\| b` |" in page
    assert "| over 150 |" in page
    draw_chart(full_run, tmp_path / "chart.png")
    assert 10_000 < (tmp_path / "chart.png").stat().st_size < 250_000


@pytest.mark.parametrize(("tool", "status"), [(STREAMLIN, 1), ("a peer", 0)])
def test_only_our_failure_fails_the_run_and_other_groups_are_kept(tool, status, tmp_path, monkeypatch):
    monkeypatch.setitem(GROUPS, "path", Group("Broken", jobs=[Job(tool, "job", None, ("-c", "1 / 0"))]))
    results.save({"dask": GroupRun("Earlier."), "path": GroupRun("Earlier.")}, tmp_path / "results.json")
    run = CliRunner().invoke(main, ["--tiny", "--only", "path", "--data", tmp_path, "--out", tmp_path])
    assert run.exit_code == status
    saved = results.load(tmp_path / "results.json")
    assert saved["dask"].setup == "Earlier."
    assert "ZeroDivisionError" in saved["path"].results[f"{tool}: job"].failure


def test_slow_peers_run_once_under_a_limit_and_outlast_a_run_without_them(tmp_path, monkeypatch):
    quick, once = Job("a", "quick", None, ("-c", "pass")), slow(Job("a", "once", None, ("-c", "pass")))
    endless = slow(Job("a", "endless", None, ("-c", "import signal; signal.pause()")), time_limit=0.1)
    monkeypatch.setitem(GROUPS, "path", Group("Peers", jobs=[quick, once, endless]))

    def run(*options):
        monkeypatch.setattr(Runner, "_env", {})
        arguments = ["--only", "path", "--repeats", "2", "--data", tmp_path, "--out", tmp_path, *options]
        assert CliRunner().invoke(main, arguments).exit_code == 0
        return results.load(tmp_path / "results.json")["path"].results

    first = run()
    assert [len(first[job.name].times) for job in [quick, once]] == [2, 1]
    assert first[endless.name].stopped_after == 0.1
    second = run("--no-slow")
    assert second[once.name].times == first[once.name].times
    assert [second[job.name].earlier for job in [quick, once]] == [False, True]
    assert "Slow peers are from an earlier run." in (tmp_path / "targets.md").read_text()
    assert list(run("--no-slow", "--scale", "0.5")) == [quick.name]


def test_jobs_without_public_data_or_history_are_reported_and_fail_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(public_data, "FOLDER", tmp_path / "absent")
    monkeypatch.setattr(release, "COMMIT", "0" * 40)
    monkeypatch.setitem(GROUPS, "path", Group("Absent", jobs=[lda("adult"), as_released(lda("tall"))]))
    run = CliRunner().invoke(main, ["--tiny", "--only", "path", "--data", tmp_path, "--out", tmp_path])
    assert run.exit_code == 0
    page = (tmp_path / "results.md").read_text()
    assert "adult.data is absent" in page
    assert "git cannot find commit 0000000" in page


def test_sparse_oracle_agrees_with_scikit_learn(tmp_path):
    table = pa.concat_tables(generators.clicks(1_000)).select(["count0", "token0", "token9", "label"])
    pq.write_table(table, path := tmp_path / "clicks.parquet")
    frame = table.to_pandas()
    y, counts = frame.pop("label"), frame["count0"]
    mean, scale = counts.mean(), counts.fillna(counts.mean()).std(ddof=0)
    x = pd.get_dummies(frame, prefix_sep="=", dtype=float)
    x["count0"], x["count0:missing"] = (counts.fillna(mean) - mean) / scale, counts.isna()
    fitted = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(x, y)
    coef = fitted.coef_[0].copy()
    objective = log_loss(y, fitted.predict_proba(x)) + coef @ coef / 2 / len(y)
    coef[0] /= scale
    intercept = fitted.intercept_ - coef[0] * mean
    model = {"features": list(x), "coef": [coef], "intercept": intercept, "objective": objective, "converged": True}
    assert sparse_oracle.sparse_distance(path, model) < 1e-3
    # Moving the intercept alone costs the curvature of the loss along it.
    curvature = fitted.predict_proba(x).prod(axis=1).sum()
    moved = sparse_oracle.sparse_distance(path, model | {"intercept": intercept + 0.01})
    assert moved == pytest.approx(0.01 * curvature**0.5, rel=0.01)
    with pytest.raises(ValueError, match="the oracle finds"):
        sparse_oracle.sparse_distance(path, model | {"objective": 2 * objective})
