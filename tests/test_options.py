"""For each model and solver, an option changes the result, is refused, or has a stated reason not to."""

import re
from dataclasses import fields
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest

import streamlin
from streamlin import UsageError
from streamlin.methods import models, solvers
from streamlin.options import FitOptions, RunOptions, flag
from tests.encoding.fitting import METHODS as NAMED_METHODS
from tests.encoding.fitting import ONLINE, fit, options_of

METHODS = ("auto", *NAMED_METHODS)
FULL_BATCH = ("auto", "newton", "lbfgs", "gd")
ONE_PASS = ("lda", "least-squares", "linear")


def all_but(*methods):
    return tuple(method for method in METHODS if method not in methods)


class Case(NamedTuple):
    option: str
    value: object
    given: dict = {}  # noqa: RUF012  (further options, with and without this one)
    refused: tuple = ()
    idle: tuple = ()
    because: str = ""  # why it rightly changes nothing for those


CASES = [
    Case("target", "code"),
    Case("target", "a > 3", refused=("linear",)),
    Case("features", "a,b"),
    Case("exclude", "a"),
    Case("categorical", "code"),
    Case("hash", "city", {"hash": "code", "hash_bits": 3}),
    Case("hash_bits", 2, {"hash": "city", "hash_bits": 3}),
    Case("hash_bits", 2, {"exclude": "city"}, refused=METHODS),
    Case("terms", "a * b"),
    Case("alpha", 0.1, refused=("lda",)),
    Case("alpha", "auto", refused=("lda", *ONLINE)),
    Case("alpha", 0, {}, ("lda",), ("least-squares", "linear", "perceptron"), because="it is their default"),
    Case("l1_ratio", 0.5, {"alpha": 0.01}, refused=("lda",)),
    Case("l1_ratio", 0.5, refused=(*ONE_PASS, "perceptron")),
    Case("l1_ratio", 0.5, {"alpha": 0}, refused=("lda",), idle=all_but("lda"), because="nothing to mix"),
    Case("shrinkage", 0.5, refused=all_but("lda")),
    Case("shrinkage", "auto", refused=all_but("lda")),
    Case("standardize", False, {"alpha": 0.01}, refused=("lda",)),
    Case(
        "standardize", False, {"alpha": 0}, refused=("lda",), idle=all_but("lda", "perceptron"),
        because="it says how the penalty is measured, and an unpenalised optimum is the same in any units",
    ),
    Case("intercept", False, refused=("lda",)),
    Case("weight", "w", {"features": "a,b,city"}),
    Case("class_weight", "balanced", refused=("linear",)),
    Case(
        "std_errors", "robust", refused=all_but("auto", "newton", "linear"), idle=("linear",),
        because="it has no penalty to give up",
    ),
    Case("std_errors", "model", {"alpha": 0.1}, refused=METHODS),
    Case("nulls", "drop"),
    Case("passes", 2, refused=ONE_PASS),
    Case("passes", 1, idle=ONE_PASS, because="they take one pass anyway"),
    Case("passes", 999, refused=ONE_PASS, idle=FULL_BATCH, because="they converge before the limit"),
    Case("tol", 1.0, refused=all_but(*FULL_BATCH)),
    Case("seed", 1, idle=all_but(*ONLINE), because="an exact optimum does not depend on any random choice"),
    Case("seed", 1, {"holdout": 0.3}),
    Case("learning_rate", 0.5, {"passes": 3}, refused=all_but("gd", *ONLINE)),
    Case("shuffle", False, refused=all_but(*ONLINE)),
    Case("average", False, refused=all_but(*ONLINE)),
    Case("half_life", 50, refused=FULL_BATCH),
    Case("where", "code >= 1 and b is not null"),
    Case("offset", "w", {"features": "a,b,city"}, refused=("lda", "least-squares", "perceptron")),
    Case("group", "city", {"features": "a,b", "holdout": 0.5}),
    Case("holdout", 0.3),
    Case("holdout", "code >= 2"),
]  # fmt: skip


@cache
def table():
    rng, rows = np.random.default_rng(0), 300
    a, b, code = rng.normal(size=rows), rng.normal(size=rows), rng.integers(3, size=rows)
    columns = {
        "a": 3 + 5 * a,
        "b": np.where(rng.random(rows) < 0.1, np.nan, b),
        "code": code,
        "city": rng.choice(list("pqrs"), rows),
        "w": rng.integers(1, 5, rows),
    }
    return pa.table({**columns, "y": (a - b + code + rng.logistic(size=rows) > 2).astype(int)})


@cache
def fitted(method, **options):
    return fit(method, table(), **options)


def differ(model, other):
    """By more than a solver's tolerance."""
    if (model.feature_names_, model.coef_.shape) != (other.feature_names_, other.coef_.shape):
        return True
    return max(np.abs(model.coef_ - other.coef_).max(), np.abs(model.intercept_ - other.intercept_).max()) > 2e-5


def test_every_option_and_method_has_a_case():
    assert {case.option for case in CASES} | {"model", "solver"} == {each.name for each in fields(FitOptions)}
    assert set(METHODS) == {*models(), *solvers()} - {"logistic"}
    assert all(bool(case.idle) == bool(case.because) for case in CASES)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.option}={case.value} {case.given or ''}")
def test_an_option_takes_effect_or_is_refused(case, method):
    options = {**case.given, case.option: case.value}
    if method in case.refused:
        with pytest.raises(UsageError, match="|".join(["not a rule", *map(flag, options)])):
            fitted(method, **options)
    else:
        changed = differ(fitted(method, **options), fitted(method, **case.given))
        if case.option == "tol":  # Newton's last step can land on the optimum all the same
            changed = fitted(method, **options).to_dict()["passes"] < fitted(method).to_dict()["passes"]
        assert changed == (method not in case.idle), case.because


def test_each_model_and_solver_is_a_method_of_its_own():
    for index, method in enumerate(NAMED_METHODS):
        short = {} if method in ONE_PASS else {"passes": 3}
        facts = fitted(method, **short).to_dict()
        assert options_of(method).items() <= facts.items()
        for other in NAMED_METHODS[:index]:
            assert differ(fitted(method, **short), fitted(other, **({} if other in ONE_PASS else {"passes": 3})))


@pytest.mark.parametrize("model", [model for model in models() if model != "logistic"])
@pytest.mark.parametrize("solver", [solver for solver in solvers() if solver != "auto"])
def test_only_logistic_regression_takes_a_solver(solver, model):
    with pytest.raises(UsageError, match=f"--solver does not apply to --model {model}"):
        fitted(model, solver=solver)


@pytest.mark.parametrize(
    ("option", "values"),
    {
        "model": ["ridge", 1, ["lda"]],
        "solver": ["adam"],
        "target": [3],
        "features": [3, [3]],
        "hash_bits": [0, 27, 2.5, True],
        "alpha": [-1, np.nan, np.inf, "big", True, [1]],
        "l1_ratio": [-0.1, 1.1, "auto"],
        "shrinkage": [2],
        "standardize": ["no", np.array([True, False])],
        "class_weight": [{0: 2}, "auto"],
        "nulls": ["mean"],
        "passes": [0, -1, 1.5, True],
        "tol": [0],
        "seed": [-1, 2**64],
        "learning_rate": [0],
        "holdout": [0, 1, 20, np.nan, [0.2]],
        "threads": [0],
        "memory": ["lots", 0, -1],
        "checkpoint": [3],
    }.items(),
)
def test_a_bad_value_is_refused_by_name(option, values):
    kind = FitOptions if hasattr(FitOptions, option) else RunOptions
    for value in values:
        with pytest.raises(UsageError, match=f"^{flag(option)} must be .*, not {re.escape(repr(value))}"):
            kind(**{option: value})


@pytest.mark.parametrize(
    ("text", "size"), [("2GB", 2e9), ("1.5 GiB", 1.5 * 2**30), ("500m", 5e8), (2e9, 2e9), (10**9, 1e9)]
)
def test_sizes(text, size):
    assert RunOptions(memory=text).memory == size


def test_a_misspelt_keyword_is_refused_with_the_closest():
    with pytest.raises(UsageError, match=r"no option 'l1ratio'\. Did you mean 'l1_ratio'"):
        fitted("newton", l1ratio=1)


@pytest.mark.parametrize(
    ("option", "value"),
    [("header", 0), ("header", "infer"), ("skip_rows", [1]), ("delimiter", 1), ("encoding", 8), ("na", {"x": 9})],
)
def test_a_bad_option_for_reading_is_refused_by_name(option, value):
    with pytest.raises(UsageError, match=f"^{flag(option)} must be"):
        streamlin.fit("data.csv", **{option: value})


@pytest.mark.parametrize("na", [-999, [-999.0], "-999"])
def test_na_may_be_a_number(na, tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n" + "1,a\n2,b\n3,a\n-999,b\n-999,a\n" * 5)
    assert streamlin.fit(tmp_path / "t.csv", model="lda", na=na).feature_names_ == ["x", "x:missing"]


def test_an_empty_list_of_features_does_not_mean_all():
    with pytest.raises(UsageError, match="names no column"):
        streamlin.fit("data.csv", features=[])


def test_a_number_is_not_opened_as_a_file_descriptor():
    with pytest.raises(UsageError, match="path is needed"):
        streamlin.load(999)
