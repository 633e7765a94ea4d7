"""`evaluate --report`: how well a model does on some data, and then the model itself."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from streamlin.files import PathLike
from streamlin.metrics.curves import Curves, Scatter
from streamlin.model.fitted import Fitted
from streamlin.model.scorer import Scorer
from streamlin.model.scoring import projector_of
from streamlin.reporting.evaluation import class_rows, extent_of, gains_rows, largest, metric_rows, segment_rows
from streamlin.reporting.model_report import model_part
from streamlin.reporting.page import (
    HEADING_WIDTH,
    image,
    panel,
    part,
    row,
    table,
    text_table,
    titled,
    write_page,
)
from streamlin.reporting.text import title_of
from streamlin.reporting.typesetting import amount, shortened, visible
from streamlin.states.base import Many
from streamlin.terms.primitives import Level
from streamlin.wording import counted

_CHARTED_CLASSES = 12
_TABLED_CLASSES = 20
_CALIBRATED_SEGMENTS, _NAMED_SEGMENTS, _TABLED_SEGMENTS = 12, 24, 60
_SEGMENT_METRICS = {"auc": "AUC", "log_loss": "Log loss", "rmse": "RMSE"}
# Up to this many classes, the confusion matrix and the table by class share a panel.
_FEW_CLASSES = 5


def state_factory(fitted: Fitted, scorer: Scorer) -> Callable[[], Many]:
    """Return what makes the empty states that the charts need, which follow the metrics in a scan."""
    starts: list[Callable[[], Any]] = []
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
    account = f"Evaluated on {data}: {extent_of(results)}. Trained on {counted(fitted.report.rows, 'row')}."
    warnings = [*results["warnings"], *(f"In training: {message}" for message in fitted.report.warnings)]
    figures = [(name, value, f"baseline {baseline}") for name, value, baseline in metric_rows(results)]
    parts = [part(map(panel, _sections(fitted, results, state)))]
    parts += [_segments_part(results)] if results.get("by") else []
    parts.append(model_part(fitted))
    write_page(path, title_of(fitted), account, warnings, figures, parts)


def _sections(fitted: Fitted, results: Mapping[str, Any], state: Many) -> Iterator[str]:
    from streamlin.reporting import charts

    def chart(title: str, note: str, draw: Callable[..., None], *data: Any) -> str:
        return titled(title, note, image(title, charts.svg(partial(draw, *data))))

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
            yield titled("ROC", "These rows hold one class only, so there is no curve.")
        if fitted.has_probabilities:
            note = f"{subject if binary else 'For the predicted class'}, in groups of about equal size."
            yield chart("Calibration", note, charts.calibration, curves)
        if gains := gains_rows(results):
            note = f"{subject}. The dashed line is chance, and the dotted one a perfect ranking."
            yield chart("Gains", note, charts.gains, results["gains"])
            yield chart(
                "Lift",
                f"{subject}: its share of each tenth over its share of all the rows.",
                charts.lift,
                results["gains"],
            )
            note = f"The widest gap between the two classes' distributions is {results['ks']:.4f}."
            yield chart("Kolmogorov–Smirnov", note, charts.separation, fitted, curves.rankings[0])
            yield titled("Gains table", f"{subject}, from the highest scores down.", text_table(gains))
        tables = [] if results["confusion"] is None else [_confusion(results)]
        tables.append(_by_class(results))
        yield from ["".join(tables)] if len(classes) <= _FEW_CLASSES else tables
    if sampled and classes:
        charted = largest(fitted.class_shares, _CHARTED_CLASSES)
        yield chart("Fisher coordinates", sampled, charts.fisher, fitted, charted, sample)
    if len(fitted.report.curve) > 1:
        note = f"{counted(fitted.report.passes, 'pass')} of {fitted.report.solver}."
        yield chart("Training curve", note, charts.training, fitted)


def _segments_part(results: Mapping[str, Any]) -> str:
    from streamlin.reporting import segment_charts
    from streamlin.reporting.charts import figure_svg

    everything = results["by"]

    def chart(title: str, note: str, most: int, draw: Callable[..., None]) -> str:
        segments = [everything[place] for place in largest([each["rows"] for each in everything], most)]
        svg = figure_svg(partial(draw, segments))
        return panel(titled(title, note + omitted(most), image(title, svg)))

    def omitted(most: int) -> str:
        return f" Only the {most} largest of {len(everything):,} segments." if len(everything) > most else ""

    classes = results.get("classes", ())
    most = len(everything) if segment_charts.is_ordered(everything) else _NAMED_SEGMENTS
    note = "The mean of the target, and of the predictions."
    if classes:
        note = f"The share of the class {visible(classes[1])}" if len(classes) == 2 else "The share predicted rightly"
        note += ", with its 95% interval" * segment_charts.has_intervals(results)
        note += "." if results["calibration"]["predicted"] is None else ", beside its mean predicted probability."
    panels = [chart("Drift", note, most, partial(segment_charts.drift, results))]
    for key, name in _SEGMENT_METRICS.items():
        if results.get(key) is not None:
            draw = partial(segment_charts.metric, results, key, name)
            panels.append(chart(f"{name} by segment", "The dashed line is that of all the rows.", most, draw))
    if len(classes) == 2 and results["calibration"]["predicted"] is not None:
        note = "Each line has the tenths of one segment."
        panels.append(chart("Calibration by segment", note, _CALIBRATED_SEGMENTS, segment_charts.calibration))
    figures = text_table(segment_rows(results, _TABLED_SEGMENTS))
    panels.append(panel(titled("Segments", omitted(_TABLED_SEGMENTS), figures), is_wide=True))
    return part(panels, f"By {results['by_column']}", "Grey bars show each segment's rows.")


def _note_on_omitted(classes: Sequence[Level]) -> str:
    return f" Only the {_TABLED_CLASSES} largest classes." if len(classes) > _TABLED_CLASSES else ""


def _confusion(results: Mapping[str, Any]) -> str:
    classes = results["classes"]
    codes = largest(results["support"], _TABLED_CLASSES)

    def cell(truth: int, decision: int) -> str:
        weight = results["confusion"][truth][decision]
        share = weight / (results["support"][truth] or 1)
        colour = "33,102,172" if truth == decision else "217,95,2"
        ink = "#fff" if share > 0.7 else "#1c2430" if weight else "#b5bcc6"
        return f'<td style="background:rgba({colour},{0.92 * share:.2f});color:{ink}">{amount(weight)}</td>'

    head = ["", *(shortened(visible(classes[code]), HEADING_WIDTH) for code in codes)]
    rows = [row(classes[truth], "".join(cell(truth, decision) for decision in codes)) for truth in codes]
    note = "A row for each true class, a column for each predicted one; shaded by the share of the row."
    note += _note_on_omitted(classes)
    return titled("Confusion", note, table(head, rows, "matrix few" if len(codes) <= _FEW_CLASSES else "matrix"))


def _by_class(results: Mapping[str, Any]) -> str:
    rows = class_rows(list(map(visible, results["classes"])), results, _TABLED_CLASSES)
    note = "Precision: how often a prediction of the class is right. Recall: how much of it is found."
    note += _note_on_omitted(results["classes"])
    return titled("By class", note, text_table(rows))
