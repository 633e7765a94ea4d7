"""`show --report`: a model's terms ranked and drawn, from the model alone."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from streamlin.design.naming import public_positions
from streamlin.files import PathLike
from streamlin.model.contributions import Contribution
from streamlin.model.fitted import Fitted
from streamlin.model.inference import inference_of
from streamlin.model.means import means_of
from streamlin.reporting import page
from streamlin.reporting.coefficients import tested_coefficients
from streamlin.reporting.effects import effect_rows
from streamlin.reporting.evaluation import metric_rows
from streamlin.reporting.profiles import Profile, profile_of
from streamlin.reporting.ranking import IMPORTANCE, SHARED_BUCKETS, ranked, term_rows
from streamlin.reporting.text import check_top, class_list, fit_sentences, title_of
from streamlin.reporting.typesetting import number, visible
from streamlin.wording import counted

DRAWN_TERMS = 60
_FEATURES = 15


def account_of(fitted: Fitted) -> str:
    """Describe the fit, for a reader who has its title already."""
    classes = [f"Target: {class_list(fitted)}."] if fitted.layout.classes else []
    return " ".join([*classes, *fit_sentences(fitted)])


def write_model_report(path: PathLike, fitted: Fitted, top: int | None = DRAWN_TERMS) -> None:
    check_top(top)
    page.require_matplotlib()
    holdout = fitted.report.holdout
    metrics = [] if holdout is None else metric_rows(holdout)
    figures = [(f"held-out {name}", value, f"baseline {baseline}") for name, value, baseline in metrics]
    account = account_of(fitted)
    page.write_page(path, title_of(fitted), account, fitted.report.warnings, figures, [model_part(fitted, top)])


def model_part(fitted: Fitted, top: int | None = DRAWN_TERMS) -> str:
    """Return the ranking, a chart of each of the `top` terms that has a shape, and the largest other coefficients."""
    everything = ranked(fitted)
    shown = everything[:top]
    means = means_of(fitted)
    anchors: dict[str, str] = {}
    charts, profiles = [], []
    for rank, contribution in enumerate(shown, 1):
        term = contribution.term
        for lookup in term.lookups:
            if profile := profile_of(fitted, means, term, lookup):
                anchor = "" if term.name in anchors else anchors.setdefault(term.name, f"term-{rank}")
                profiles.append(profile)
                charts.append(_chart(fitted, contribution, profile, everything[0].importance, anchor))
    panels = [page.panel(_ranking(fitted, shown, len(everything), anchors), is_wide=True), *charts]
    if tested := tested_part(fitted, top):
        panels.append(page.panel(f"<h2>Coefficients and tests</h2>{tested}", is_wide=True))
    elif len(undrawn := _positions_outside(fitted, anchors)):
        title = "Largest other coefficients" if charts else "Largest coefficients"
        panels.append(page.panel(_coefficients(fitted, undrawn, title), is_wide=True))
    return page.part(panels, "The model", _how_to_read(fitted, profiles))


def tested_part(fitted: Fitted, top: int | None) -> str:
    """Return the table of `show` with errors, tests and intervals, or nothing if the model has none."""
    if not (tests := inference_of(fitted)):
        return ""
    introduction, tables, notes = tested_coefficients(fitted, tests, top)
    parts = [_remark(introduction), *(_remark(caption) + page.text_table(rows) for caption, rows in tables)]
    return "".join([*parts, _remark(" ".join(notes))])


def _remark(text: str) -> str:
    return f"<p>{page.escaped(text)}</p>" if text else ""


def _positions_outside(fitted: Fitted, names: Collection[str]) -> np.ndarray:
    """Return the positions of the features that belong to none of the terms with these names."""
    groups = fitted.layout.groups
    inside = [position for (name, _), group in groups.items() if name in names for position in group.values()]
    positions = public_positions(fitted.layout)
    return positions[~np.isin(positions, inside)]


def score_name(fitted: Fitted) -> str:
    if fitted.design.numeric_target:
        return visible(str(fitted.design.target))
    return "log-odds" if fitted.has_probabilities and len(fitted.layout.classes) == 2 else "score"


def _how_to_read(fitted: Fitted, profiles: Sequence[Profile]) -> str:
    classes = fitted.layout.classes
    if fitted.design.numeric_target:
        subject = "prediction"
    elif len(classes) == 2:
        subject = f"{score_name(fitted)} of {visible(classes[1])}"
    else:
        subject = "score for each class"
    offset = "" if fitted.design.offset is None else f", plus its {fitted.design.offset}"
    sentences = [f"A row's {subject} is the sum of the terms and an intercept{offset}."]
    if profiles:
        sentences.append("Each chart shows what one term adds, measured from its mean over the training rows.")
        sentences.append("Grey bars and dots show where those rows lie.")
        if any(profile.errors is not None for profile in profiles):
            sentences.append("Bands and whiskers are pointwise 95% intervals, given the terms and their penalties.")
            if fitted.design.group is not None and fitted.report.std_errors != "clustered":
                sentences.append("They take the rows to be independent, whatever their group.")
        else:
            sentences.append("This fit gives no intervals.")
    return " ".join(sentences)


def ranking_table(fitted: Fitted, shown: Sequence[Contribution], anchors: Mapping[str, str]) -> str:
    head, *texts = term_rows(fitted, shown)
    most = max((contribution.importance for contribution in shown), default=0) or 1
    rows = [
        page.row(
            name,
            page.bar_cell(0, contribution.importance / most) + page.cells(*others),
            anchors.get(contribution.term.name, ""),
        )
        for contribution, (name, *others) in zip(shown, texts, strict=True)
    ]
    return page.table([head[0], "", *head[1:]], rows, "shapes" if head[-1] == "shape" else "")


def ranking_note(fitted: Fitted, shown: Sequence[Contribution], total: int) -> str:
    sentences = [f"Importance is {IMPORTANCE}."]
    if fitted.term_fits:
        over = ", over all the classes" if fitted.theta.shape[1] > 1 else ""
        sentences.append(f"The df are the degrees of freedom that its penalty leaves it{over}.")
    if len(shown) < total:
        sentences.append(f"These are the first {len(shown):,} of {counted(total, 'term')}.")
    if any(contribution.shares_buckets for contribution in shown):
        sentences.append(SHARED_BUCKETS)
    return " ".join(sentences)


def _ranking(fitted: Fitted, shown: Sequence[Contribution], total: int, anchors: Mapping[str, str]) -> str:
    return page.titled("Terms", ranking_note(fitted, shown, total), ranking_table(fitted, shown, anchors))


def _chart(fitted: Fitted, contribution: Contribution, profile: Profile, least_span: float, anchor: str) -> str:
    from streamlin.reporting.charts import figure_svg
    from streamlin.reporting.term_charts import TermChart

    term = contribution.term
    chart = TermChart(fitted, profile, score_name(fitted), least_span)
    title = term.name if len(term.lookups) == 1 else profile.axes[0].title
    facts = [f"importance {number(contribution.importance, 3)}"]
    facts += [f"df {fit.df:,.1f}" for fit in fitted.term_fits if fit.name == term.name]
    image = page.image(title, figure_svg(chart.draw, chart.size))
    aside = ", ".join(facts) if anchor else ""
    return page.panel(page.titled(title, " ".join(chart.remarks()), image, aside), chart.is_wide, anchor)


def _coefficients(fitted: Fitted, among: np.ndarray, title: str) -> str:
    classes = fitted.layout.classes
    (head, *features), sizes = effect_rows(fitted, _FEATURES, page.HEADING_WIDTH, digits=4, among=among)
    if not sizes:
        return page.titled(title, "Every one is 0.")
    rows = []
    for (name, *texts), effect in zip(features, sizes, strict=True):
        length = abs(effect / sizes[0]) / 2
        bar = page.bar_cell(0.5, length) if effect > 0 else page.bar_cell(0.5 - length, length, page.NEGATIVE)
        rows.append(page.row(name, page.cells(*texts) + bar))
    towards = f" Positive is towards {visible(classes[1])}." if len(classes) == 2 else ""
    note = f"By effect: the coefficient times the feature's standard deviation.{towards}"
    return page.titled(title, note, page.table([*head, ""], rows))
