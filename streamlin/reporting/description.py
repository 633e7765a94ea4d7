"""A model as JSON: plain types only, with null for whatever is not a finite number."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from streamlin.design.naming import feature_names, public_positions
from streamlin.model.contributions import contributions_of
from streamlin.model.covariance import joint_tests
from streamlin.model.deviance import deviance_figures
from streamlin.model.fitted import Fitted
from streamlin.model.inference import inference_of
from streamlin.read_options import CELL_OPTIONS
from streamlin.reporting.buckets import bucket_facts
from streamlin.reporting.ranking import term_facts


def plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        finite = np.isfinite(value)
        return (value if finite.all() else np.where(finite, value, np.array(None))).tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def fit_json(fitted: Fitted) -> dict[str, Any]:
    report = asdict(fitted.report)
    if report["holdout"] is None:
        del report["holdout"]
    for name in ("no_inference", "std_errors", "groups", "earlier_rows", "offset_sum", "offset_weight"):
        del report[name]
    what = {"model": fitted.options.model, "solver": report["solver"], "target": str(fitted.design.target)}
    terms = term_facts(fitted, contributions_of(fitted))
    return dict(plain({**what, "classes": fitted.layout.classes, **report, **deviance_figures(fitted), "terms": terms}))


def show_json(fitted: Fitted) -> dict[str, Any]:
    positions = public_positions(fitted.layout)
    content = fit_json(fitted) | {"options": plain(asdict(fitted.options))}
    content["reading"] = {name: plain(getattr(fitted.design.reading, name)) for name in CELL_OPTIONS}
    content["features"] = feature_names(fitted.layout)
    if fitted.layout.buckets:
        content["bucket_values"] = bucket_facts(fitted)

    def add(name: str, intercept_name: str, values: np.ndarray) -> None:
        content[name], content[intercept_name] = plain(values[positions].T), plain(values[0])

    add("coef", "intercept", fitted.raw_theta())
    if tests := inference_of(fitted):
        content["std_errors"] = fitted.report.std_errors
        for name, values in tests.columns().items():
            add(name, f"intercept_{name}", values)
    joint = joint_tests(fitted)
    for term in content["terms"]:
        if test := joint.get(term["name"]):
            term |= plain({"chi2": test.chi2, "chi2_df": test.df, "p_value": test.p_value})
    optional = {
        "no_inference": fitted.report.no_inference,
        "groups": fitted.report.groups,
        "degrees_of_freedom": fitted.degrees_of_freedom,
        "fisher_shares": fitted.fisher_shares,
        "class_shares": None if fitted.design.numeric_target else fitted.class_shares,
    }
    return content | {name: plain(value) for name, value in optional.items() if value is not None}
