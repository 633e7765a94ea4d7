"""`evaluate --report`: one page that needs no other file, no network and no script."""

import base64
import html
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

from streamlin.errors import UsageError
from streamlin.files import PathLike, replacing
from streamlin.metrics.curves import Curves, Scatter
from streamlin.metrics.sums import new_metrics
from streamlin.model.fitted import Fitted
from streamlin.model.scorer import Scorer
from streamlin.model.scoring import projector_of
from streamlin.reporting.effects import effect_rows
from streamlin.reporting.evaluation import class_rows, extent_of, largest, metric_rows
from streamlin.reporting.typesetting import amount, shortened, visible
from streamlin.states.base import Many
from streamlin.terms.primitives import Level
from streamlin.wording import counted

_CHARTED_CLASSES = 12
_TABLED_CLASSES = 20
_FEATURES = 15
_HEADING_WIDTH = 16
# Up to this many classes, the confusion matrix and the table by class share a panel.
_FEW_CLASSES = 5
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_CSS = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; background: #f4f6f8; margin: 0 auto;
  max-width: 1160px; padding: 28px 20px; overflow-wrap: anywhere }
h1 { font-size: 26px; margin: 0 0 4px } h2 { font-size: 17px; margin: 0 }
p { margin: 2px 0 12px; color: #566170 } section p { font-size: 13px }
.warning { color: #664d03; background: #fff3cd; border-radius: 8px; padding: 8px 14px }
.figures { display: flex; flex-wrap: wrap; gap: 16px; margin: 18px 0 16px }
.figures div { flex: 1 1 140px; color: #566170; font-size: 13px }
.figures b { display: block; font-size: 28px; color: #1c2430 }
main { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(440px, 100%), 1fr)); gap: 16px }
section, .figures div { background: #fff; border: 1px solid #e1e5ea; border-radius: 8px; padding: 16px 18px }
section { overflow-x: auto; break-inside: avoid } img { width: 100% }
table { border-collapse: collapse; width: 100%; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: 3px 6px; text-align: right; white-space: nowrap } th { font-weight: 600 }
thead th { color: #566170; border-bottom: 1px solid #e1e5ea }
th:first-child { text-align: left; white-space: normal; min-width: 3em } tbody th { font-weight: 400 }
.matrix td { border: 2px solid #fff; padding: 5px 4px } .matrix td, .matrix th + th { text-align: center }
.few { table-layout: fixed } .few th { white-space: normal } .few td { padding: 10px 4px }
table + h2 { margin-top: 24px }
.bar { width: 30%; min-width: 80px } .bar div { height: 11px; border-radius: 2px }
"""


def require_matplotlib() -> None:
    if find_spec("matplotlib") is None:
        raise UsageError("--report needs Matplotlib. Install the extra: pip install 'streamlin[report]'.")


def state_factory(fitted: Fitted, scorer: Scorer) -> Callable[[], Many]:
    """Return what makes the empty state of a scan for a report: the metrics, and then what the charts need."""
    starts: list[Callable[[], Any]] = [partial(new_metrics, scorer)]
    if fitted.design.numeric_target:
        starts.append(partial(Scatter.empty, scorer))
    else:
        charted = [1] if len(scorer.classes) == 2 else largest(fitted.class_shares, _CHARTED_CLASSES)
        starts.append(partial(Curves.empty, scorer, tuple(charted)))
    if fitted.fisher is not None and fitted.fisher.shape[1]:
        starts.append(partial(Scatter.empty, projector_of(fitted, min(2, fitted.fisher.shape[1]))))
    return partial(_started, starts)


def _started(starts: Sequence[Callable[[], Any]]) -> Many:
    return Many(tuple(start() for start in starts))


def write_report(path: PathLike, fitted: Fitted, data: str, results: Mapping[str, Any], state: Many) -> None:
    """Write the page. `data` names what was evaluated, and `state` is the result of the scan."""
    title = _text(f"{fitted.options.method.title} of {fitted.design.target}")
    account = f"Evaluated on {data}: {extent_of(results)}. Trained on {counted(fitted.report.rows, 'row')}."
    warnings = [*results["warnings"], *(f"In training: {message}" for message in fitted.report.warnings)]
    lines = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title><style>{_CSS}</style></head><body><h1>{title}</h1><p>{_text(account)}</p>",
        *(f'<p class="warning">{_text(message)}</p>' for message in warnings),
        '<div class="figures">',
        *(f"<div>{name}<b>{value}</b>baseline {baseline}</div>" for name, value, baseline in metric_rows(results)),
        "</div><main>",
        *(f"<section>{content}</section>" for content in _sections(fitted, results, state)),
        "</main></body></html>",
    ]
    with replacing(path) as unfinished:
        unfinished.write_text("\n".join(lines) + "\n", encoding="utf-8")


def _text(value: Level) -> str:
    return html.escape(visible(value))


def _section(title: str, note: str, content: str = "") -> str:
    return f"<h2>{title}</h2><p>{_text(note)}</p>{content}"


def _sections(fitted: Fitted, results: Mapping[str, Any], state: Many) -> Iterator[str]:
    from streamlin.reporting import charts

    def chart(title: str, note: str, draw: Callable[..., None], *data: Any) -> str:
        image = base64.b64encode(charts.svg(partial(draw, *data))).decode()
        return _section(title, note, f'<img alt="{title}" src="data:image/svg+xml;base64,{image}">')

    classes = fitted.layout.classes
    sample = state.parts[-1]
    sampled = f"A sample of {counted(sample.points.shape[1], 'row')}." if isinstance(sample, Scatter) else ""
    if fitted.design.numeric_target:
        yield chart("Observed and predicted", sampled, charts.fit_to_target, sample)
        yield chart("Residuals", sampled, charts.residuals, sample)
    else:
        curves = state.parts[1]
        binary = len(classes) == 2
        each = "Each class" if len(classes) <= _CHARTED_CLASSES else f"Each of the {_CHARTED_CLASSES} largest classes"
        subject = f"For the class {visible(classes[1])}" if binary else f"{each} against the rest"
        if charts.drawable(curves):
            note = f"{subject}{'' if binary else ', with its AUC'}. The dashed line is chance."
            yield chart("ROC", note, charts.roc, fitted, curves)
            yield chart("Precision and recall", f"{subject}.", charts.precision_recall, fitted, curves)
        else:
            yield _section("ROC", "These rows hold one class only, so there is no curve.")
        if fitted.has_probabilities:
            note = f"{subject if binary else 'For the predicted class'}, in groups of about equal size."
            yield chart("Calibration", note, charts.calibration, curves)
        tables = [] if results["confusion"] is None else [_confusion(results)]
        tables.append(_by_class(results))
        yield from ["".join(tables)] if len(classes) <= _FEW_CLASSES else tables
    yield _coefficients(fitted)
    if sampled and classes:
        charted = largest(fitted.class_shares, _CHARTED_CLASSES)
        yield chart("Fisher coordinates", sampled, charts.fisher, fitted, charted, sample)
    if len(fitted.report.curve) > 1:
        note = f"{counted(fitted.report.passes, 'pass')} of {fitted.report.solver}."
        yield chart("Training curve", note, charts.training, fitted)


def _table(head: Sequence[str], rows: Sequence[tuple[Level, str]], kind: str = "") -> str:
    """Each row is a pair of its name and the HTML of its other cells."""
    body = "".join(f"<tr><th>{_text(name)}</th>{cells}</tr>" for name, cells in rows)
    top = "".join(f"<th>{_text(name)}</th>" for name in head)
    return f'<table class="{kind}"><thead><tr>{top}</tr></thead><tbody>{body}</tbody></table>'


def _cells(*texts: str) -> str:
    return "".join(f"<td>{_text(text)}</td>" for text in texts)


def _note_on_omitted(classes: Sequence[Level]) -> str:
    return f" Only the {_TABLED_CLASSES} largest classes." if len(classes) > _TABLED_CLASSES else ""


def _confusion(results: Mapping[str, Any]) -> str:
    classes = results["classes"]
    codes = largest(results["support"], _TABLED_CLASSES)

    def cell(truth: int, decision: int) -> str:
        weight = results["confusion"][truth][decision]
        part = weight / (results["support"][truth] or 1)
        colour = "33,102,172" if truth == decision else "217,95,2"
        ink = "#fff" if part > 0.7 else "#1c2430" if weight else "#b5bcc6"
        return f'<td style="background:rgba({colour},{0.92 * part:.2f});color:{ink}">{amount(weight)}</td>'

    head = ["", *(shortened(visible(classes[code]), _HEADING_WIDTH) for code in codes)]
    rows = [(classes[truth], "".join(cell(truth, decision) for decision in codes)) for truth in codes]
    note = "A row for each true class, a column for each predicted one; shaded by the share of the row."
    note += _note_on_omitted(classes)
    return _section("Confusion", note, _table(head, rows, "matrix few" if len(codes) <= _FEW_CLASSES else "matrix"))


def _by_class(results: Mapping[str, Any]) -> str:
    head, *rows = class_rows(list(map(visible, results["classes"])), results, _TABLED_CLASSES)
    note = "Precision: how often a prediction of the class is right. Recall: how much of it is found."
    note += _note_on_omitted(results["classes"])
    return _section("By class", note, _table(head, [(label, _cells(*cells)) for label, *cells in rows]))


def _coefficients(fitted: Fitted) -> str:
    classes = fitted.layout.classes
    (head, *features), sizes = effect_rows(fitted, _FEATURES, _HEADING_WIDTH, digits=4)
    if not sizes:
        return _section("Largest coefficients", "Every coefficient is 0.")
    rows = []
    for (name, *cells), effect in zip(features, sizes, strict=True):
        length = 50 * abs(effect / sizes[0])
        start, colour = (50.0, "#2166ac") if effect > 0 else (50 - length, "#d95f02")
        bar = f'<td class="bar"><div style="margin-left:{start:.1f}%;width:{length:.1f}%;background:{colour}">'
        rows.append((name, f"{_cells(*cells)}{bar}</div></td>"))
    towards = f" Positive is towards {visible(classes[1])}." if len(classes) == 2 else ""
    note = f"By effect: the coefficient times the feature's standard deviation.{towards}"
    return _section("Largest coefficients", note, _table([*head, ""], rows))
