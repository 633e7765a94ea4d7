"""Models side by side, ranked on the holdout that they share."""

from collections.abc import Sequence
from typing import Any

from streamlin.model.fitted import Fitted
from streamlin.reporting.description import fit_json, plain
from streamlin.reporting.typesetting import joined, paragraphs, share, table
from streamlin.wording import counted

_COLUMNS = {"auc": "AUC", "accuracy": "accuracy", "log_loss": "log loss"}


def _holdout(model: Fitted) -> dict[str, Any]:
    return model.report.holdout or {}


def ranking_metric(models: Sequence[Fitted]) -> str:
    """Choose AUC for two classes that are both in the holdout."""
    has_auc = all(_holdout(model).get("auc") is not None for model in models)
    return "auc" if has_auc and len(models[0].layout.classes) == 2 else "accuracy"


def ranked(models: Sequence[Fitted]) -> list[Fitted]:
    """Sort the models from best to worst, by the ranking metric and then by accuracy."""
    metric = ranking_metric(models)

    def merit(model: Fitted) -> list[float]:
        return [_holdout(model).get(key) or 0.0 for key in (metric, "accuracy")]

    return sorted(models, key=merit, reverse=True)


def comparison_json(models: Sequence[Fitted]) -> dict[str, Any]:
    order = ranked(models)
    best = fit_json(order[0])
    return {
        **{key: best[key] for key in ("target", "classes", "rows", "skipped_rows", "held_out_rows")},
        **{key: best[key] for key in ("filtered_rows", "seconds")},
        "ranked_by": ranking_metric(models),
        "best": best["model"],
        "models": list(map(fit_json, order)),
        "baseline": plain(_holdout(order[0]).get("baseline")),
        "warnings": list(dict.fromkeys(message for model in models for message in model.report.warnings)),
    }


def comparison_text(models: Sequence[Fitted]) -> str:
    order = ranked(models)
    report = order[0].report
    holdout = _holdout(order[0])
    metric = ranking_metric(models)
    keys = [key for key in _COLUMNS if key != "auc" or metric == "auc"]
    rows = [["model", *(_COLUMNS[key] for key in keys)]]
    for rank, model in enumerate(order, 1):
        solver = f" ({model.report.solver})" if "solver" in model.options.method.honours else ""
        rows.append([f"{rank}. {model.options.model}{solver}", *(share(_holdout(model).get(key)) for key in keys)])
    baseline = {"auc": 0.5, **holdout.get("baseline", {})}
    rows.append(["   baseline", *(share(baseline.get(key)) for key in keys)])
    sentences = [
        *report.notes,
        f"{counted(len(models), 'model')} of {order[0].design.target}, "
        f"trained on {counted(report.rows, 'row')} in {report.seconds:,.2f} s.",
        f"Ranked by {_COLUMNS[metric]} on {counted(holdout.get('rows', 0), 'held-out row')}.",
    ]
    return joined([paragraphs(sentences), table(rows)])
