"""Runs commands in this process, as a user would type them."""

import json
import shlex

import numpy as np
import pyarrow as pa
from click.testing import CliRunner

from streamlin.cli.main import main


def run(line, status=0, stdin=None):
    result = CliRunner().invoke(main, shlex.split(line), input=stdin, catch_exceptions=False)
    assert status is None or result.exit_code == status, result.output
    return result


def answer(line, **settings):
    return json.loads(run(f"{line} --json", **settings).stdout)


def refusal(line, status=1, **settings):
    """The one message of a command that fails."""
    result = run(line, status, **settings)
    errors = [text for text in result.stderr.splitlines() if not text.startswith(("Warning: ", "Compiling"))]
    assert result.stdout == ""
    assert len(errors) == 1 and errors[0].startswith("Error: "), result.stderr
    return errors[0]


def coefficients(model):
    shown = answer(f"show {model}")
    return dict(zip(shown["features"], shown["coef"][0], strict=True)) | {"intercept": shown["intercept"][0]}


def customers(rows=600, seed=0):
    random = np.random.default_rng(seed)
    age, income = random.integers(18, 80, rows), random.normal(50, 15, rows).round(2)
    city = random.choice(["Bergen", "Oslo", "Tromsø"], rows)
    score = 0.05 * (age - 50) - 0.06 * (income - 50) + (city == "Oslo")
    return pa.table(
        {
            "id": np.arange(rows),
            "age": pa.array(age, mask=random.random(rows) < 0.1),
            "income": income,
            "city": city,
            "plan": np.array(["basic", "plus", "top"])[np.digitize(income + random.normal(0, 9, rows), [42, 58])],
            "churned": random.logistic(size=rows) < score,
        }
    )
