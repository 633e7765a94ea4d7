"""`--config`, and `show --config`, whose output must fit the same model again."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

import streamlin
from streamlin.config import config_text
from streamlin.errors import UsageError
from streamlin.options import FitOptions
from streamlin.read_options import Reading
from tests.cli.driving import run


@pytest.fixture
def sales():
    rng = np.random.default_rng(0)
    rows = zip(rng.integers(1, 90, 300), rng.choice(["Köln", "Bonn", "?"], 300), rng.integers(2, size=300), strict=True)
    lines = [f"{x},5;{town};{number % 40};{y}" for number, (x, town, y) in enumerate(rows)]
    Path("sales.csv").write_text("\n".join(["exported", "x;town;shop;y", *lines]), "cp1252")


def test_the_config_of_a_model_fits_it_again(sales):
    options = "--skip-rows 1 --encoding cp1252 --decimal , --na ? --terms 'curve(x, knots=3)' --no-standardize"
    rows = """--where "town in ('Köln', 'Bonn') or x > 30" --group shop --holdout 0.3 --seed 4"""
    run(f"fit sales.csv --model least-squares --alpha 1e-5 {options} {rows} -o first")
    Path("first.toml").write_text(run("show first --config").stdout)
    run("fit sales.csv --config first.toml -o second")
    first = streamlin.load("first")
    for again in (streamlin.load("second"), streamlin.fit("sales.csv", config=Path("first.toml"))):
        np.testing.assert_array_equal(again.coef_, first.coef_)
        assert again.to_dict()["options"] == first.to_dict()["options"]
    assert "Only the rows where town in" in run("inspect sales.csv --config first.toml").stdout


def test_the_command_line_wins():
    Path("c.toml").write_text('model = "least-squares"\nalpha = 0.5\ntarget = "y"\nexclude = ["a"]\nintercept = false')
    Path("d.csv").write_text("a,b,y\n1,2,0\n2,1,1\n3,5,0\n4,3,1\n")
    run("fit d.csv --config c.toml --alpha 0 --exclude b -o model")
    for model in (streamlin.load("model"), streamlin.fit("d.csv", config="c.toml", alpha=0, exclude="b")):
        options = model.to_dict()["options"]
        assert (options["alpha"], options["exclude"], options["intercept"]) == (0, ["b"], False)
    trained = streamlin.Trainer(config="c.toml", alpha=0, exclude="b").partial_fit("d.csv").model()
    np.testing.assert_allclose(trained.coef_, model.coef_)
    assert "c.toml sets model, which compare does not take" in run("compare d.csv --config c.toml", status=2).stderr


def test_any_text_survives_the_file():
    name = 'a"b\\c\n\x1b[2J\x7f\u202e é 😀'
    text = config_text(FitOptions(target=name, features=[name, "a,b"]), Reading(header=False, delimiter="\t"))
    assert text.replace("\n", "").isprintable()
    expected = {"model": "logistic", "target": name, "features": [name, "a,b"], "header": False, "delimiter": "\t"}
    assert tomllib.loads(text) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "c.toml cannot be read: No such file"),
        (b"target = y", r"c.toml is not TOML: .*line 1, column 10"),
        (b"\xff\xfe", "not UTF-8"),
        (b"l1-ratio = 1", "no option 'l1-ratio'. Did you mean 'l1_ratio'"),
        (b"no_intercept = true", "Write intercept = false"),
        (b"[fit]\nalpha = 1", "has a table, 'fit'"),
        (b"alpha = -1", "c.toml: alpha must be a number of at least 0"),
        (b"where = 2024-01-01", "c.toml: where must be a rule"),
        (b"data = 'a.csv'", "given on the command line"),
    ],
)
def test_a_mistake_names_the_file(content, message):
    if content is not None:
        Path("c.toml").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        streamlin.fit({"x": [1, 2], "y": [0, 1]}, config="c.toml")
