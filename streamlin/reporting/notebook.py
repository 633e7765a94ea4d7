"""A model as a fragment of HTML, which a notebook shows. It needs no Matplotlib and takes the notebook's styles."""

from streamlin.model.fitted import Fitted
from streamlin.reporting import page
from streamlin.reporting.evaluation import extent_of, metric_rows
from streamlin.reporting.model_report import account_of, ranking_note, ranking_table, tested_part
from streamlin.reporting.ranking import ranked
from streamlin.reporting.text import title_of

_TERMS = 15


def notebook_html(fitted: Fitted) -> str:
    everything = ranked(fitted)
    shown = everything[:_TERMS]
    parts = [f"<p><b>{page.escaped(title_of(fitted))}</b><br>{page.escaped(account_of(fitted))}</p>"]
    parts += [_paragraph(f"Warning: {message}") for message in fitted.report.warnings]
    if holdout := fitted.report.holdout:
        rows = [("", "model", "baseline"), *metric_rows(holdout)]
        parts += [_paragraph(f"Holdout: {extent_of(holdout)}."), page.text_table(rows)]
    if shown:
        parts += [_paragraph(ranking_note(fitted, shown, len(everything))), ranking_table(fitted, shown, {})]
    parts.append(tested_part(fitted, _TERMS))
    # Without these classes, Jupyter would typeset what stands between two dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _paragraph(text: str) -> str:
    return f"<p>{page.escaped(text)}</p>"
