import io
import json
import re
from dataclasses import fields
from pathlib import Path

import duckdb
import numpy as np
import onnx
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import streamlin
from streamlin.cli.customers import examples
from streamlin.cli.main import main
from streamlin.options import FitOptions, LearningOptions, RunOptions, flag
from streamlin.read_options import ReadOptions
from tests.cli.driving import answer, coefficients, customers, run

FIT_KEYS = {
    "model", "solver", "target", "classes", "rows", "skipped_rows", "passes", "converged", "alpha",
    "l1_ratio", "seconds", "warnings", "resumed",
}  # fmt: skip


def rows_of(result):
    return pyarrow.csv.read_csv(io.BytesIO(result.stdout_bytes))


@pytest.mark.parametrize("name", ["", *main.commands])
def test_help_fits_the_terminal_and_has_examples(name):
    text = run(f"{name} --help").stdout
    assert max(map(len, text.splitlines())) <= 80
    assert f"\n  streamlin {name}" in text.partition("Examples:")[2]


def test_fit_offers_every_declared_option():
    names = [option.name for kind in (FitOptions, RunOptions, LearningOptions) for option in fields(kind)]
    names += [option.name for option in fields(ReadOptions) if option.compare]
    offered = set(re.findall(r"^  (--[-\w]+)", run("fit --help").stdout, re.MULTILINE))
    assert offered - {"--json", "--config"} == {flag(name) for name in names if name != "client"}


def test_version():
    assert run("--version").stdout == f"streamlin {streamlin.__version__}\n"


def test_fit_names_its_guess_first_and_says_where_the_model_is():
    result = run("fit data.parquet")
    assert "'churned', the last column" in result.stdout.splitlines()[0]
    assert result.stderr.endswith("Saved the model to data.streamlin\n")
    assert result.output.count("Left out 'id'") == result.stderr.count("Warning: Left out 'id'") == 1


def test_fit_and_show_print_one_json_object():
    fit = answer("fit data.parquet --holdout 0.25")
    assert fit.keys() >= FIT_KEYS
    assert fit["rows"] + fit["holdout"]["rows"] == 600
    assert answer("show data.streamlin").keys() >= FIT_KEYS | {"features", "coef", "intercept"}


@pytest.mark.parametrize(
    ("options", "keywords"),
    [
        ("--no-intercept --no-standardize --alpha 0.1", {"intercept": False, "standardize": False, "alpha": 0.1}),
        ("--model perceptron --no-average --no-shuffle", {"model": "perceptron", "average": False, "shuffle": False}),
        ("--exclude age --exclude 'c*y,plan' --target churned", {"exclude": ["age", "city", "plan"]}),
        ("--solver sgd --seed 3 --passes 2 --threads 1", {"solver": "sgd", "seed": 3, "passes": 2}),
    ],
)
@pytest.mark.filterwarnings("ignore::streamlin.StreamlinWarning")
def test_options_mean_what_they_mean_in_python(options, keywords):
    run(f"fit data.parquet {options}")
    assert answer("show data.streamlin")["coef"] == streamlin.fit("data.parquet", **keywords).coef_.tolist()


def test_predict_and_evaluate_agree_with_scikit_learn(model):
    rows = rows_of(run(f"predict {model} data.parquet --keep id --keep churned"))
    assert rows.column_names == ["id", "churned", "prediction", "p_false", "p_true"]
    assert rows["id"].to_pylist() == list(range(600))
    truth, p = rows["churned"].to_numpy(), rows["p_true"].to_numpy()
    results = answer(f"evaluate {model} data.parquet")
    assert results["log_loss"] == pytest.approx(log_loss(truth, p))
    assert results["auc"] == pytest.approx(roc_auc_score(truth, p), abs=1e-4)
    assert f"{results['log_loss']:.4f}"[:5] in run(f"evaluate {model} data.parquet").stdout
    assert answer(f"evaluate {model} data.parquet --threshold 0.3")["errors"] == np.sum((p > 0.3) != truth)

    assert run(f"predict {model} data.parquet --threshold 0.3 -o out.parquet").stdout == ""
    assert pq.read_table("out.parquet")["prediction"].to_pylist() == (p > 0.3).tolist()


def test_evaluate_writes_a_report(model):
    assert "report.html" in run(f"evaluate {model} data.parquet --report report.html").stderr
    assert "</html>" in Path("report.html").read_text()


def test_transform():
    run("fit data.parquet --model lda --target plan")
    assert rows_of(run("transform data.streamlin data.parquet")).column_names == ["ld1", "ld2"]
    rows = rows_of(run("transform data.streamlin data.parquet --components 1 --keep plan")).to_pandas()
    within = rows["ld1"] - rows.groupby("plan")["ld1"].transform("mean")
    assert list(rows) == ["plan", "ld1"]
    assert within @ within / (600 - 3) == pytest.approx(1)


def test_show_draws_the_terms_that_fit_lists():
    terms = answer("fit data.parquet --target churned --features age --terms curve(age)")["terms"]
    assert answer("show data.streamlin --report model.html")["terms"] == terms
    assert "<h2>curve(age)<" in Path("model.html").read_text(encoding="utf-8")


def test_show_lists_as_many_features_as_asked(model):
    names = answer(f"show {model}")["features"]
    assert all(name in run(f"show {model} --all").stdout for name in names)
    assert sum(f"{name} " in run(f"show {model} --top 2").stdout for name in names) == 2


def test_compare_ranks_four_models_and_saves_the_best():
    text = run("compare data.parquet -o best").stdout
    places = {name: text.index(name) for name in ("lda", "least-squares", "perceptron", "logistic")}
    assert answer("show best")["model"] == min(places, key=places.get)
    assert len(answer("compare data.parquet --holdout 'id >= 400'")["models"]) == 4


def test_merge_gives_the_model_of_all_the_rows_and_solves_it_again():
    for name, rows in (("a", customers().slice(0, 200)), ("b", customers().slice(200))):
        pq.write_table(rows, f"{name}.parquet")
        run(f"fit {name}.parquet --model lda")
    for change in ("", "--model least-squares --alpha 0.1"):
        assert answer(f"merge a.streamlin b.streamlin -o both {change}")["rows"] == 600
        run(f"fit data.parquet {change or '--model lda'}")
        assert coefficients("both") == pytest.approx(coefficients("data.streamlin"))


def test_export(model):
    query = run(f"export {model} --to sql --table people --keep id").stdout
    database = duckdb.connect()
    database.register("people", customers())
    expected = rows_of(run(f"predict {model} data.parquet --keep id")).to_pydict()
    scored = database.sql(query).df()
    assert list(scored) == list(expected)
    assert scored["p_true"].tolist() == pytest.approx(expected["p_true"])

    run(f"export {model} --to onnx -o m.onnx")
    onnx.checker.check_model("m.onnx")
    assert run(f"export {model} --to onnx").stdout_bytes == Path("m.onnx").read_bytes()
    assert json.loads(run(f"export {model} --to json").stdout)["classes"] == [False, True]


def test_the_demo_recovers_the_truth_and_cleans_up(folder, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    assert "shoe_size" in run("demo --rows 5000").stdout
    assert [path.name for path in folder.iterdir()] == ["data.parquet"]

    run("demo --rows 50000 --folder kept")
    model, (people, truths) = streamlin.load("kept/customers.streamlin"), examples()
    shapes = [term["name"] for term in model.to_dict()["terms"] if "(" in term["name"]]
    assert sorted(re.sub(r", knots=\d+", "", name) for name in shapes) == ["curve(complaints):plan", "curve(months)"]
    assert model.predict_proba(people)[:, 1] == pytest.approx(truths, abs=0.05)


@pytest.mark.parametrize(
    "line", ["fit odd.parquet --model lda", "inspect odd.parquet", "show m", "evaluate m odd.parquet"]
)
def test_users_text_stays_text(line):
    names = ["[red]x[/red]", "\x1b[31mbell\x07", "two\nlines", "日本語"]
    labels = ["[bold]yes", "no\x1b]0;title\x07"]
    table = {name: np.random.default_rng(seed).normal(size=40) for seed, name in enumerate(names)}
    pq.write_table(pa.table(table | {"y": labels * 20}), "odd.parquet")
    run("fit odd.parquet --model lda -o m")
    text = run(line).output
    assert all(line.isprintable() for line in text.split("\n"))
    assert "[bold]yes" in text
    assert r"no\x1b]0;title\x07" in text
