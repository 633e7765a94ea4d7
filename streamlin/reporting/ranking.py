"""A model's terms in order of importance, as the summary, the JSON and the report give them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamlin.model.contributions import Contribution, contributions_of
from streamlin.model.fitted import Fitted
from streamlin.model.means import means_of
from streamlin.reporting.profiles import profile_of
from streamlin.reporting.typesetting import number, paragraph, table, visible
from streamlin.terms.base import Term
from streamlin.terms.primitives import Value

IMPORTANCE = "the standard deviation of a term's part of the score"
SHARED_BUCKETS = "* These terms share hash buckets, so each has the importance of them all."
_BLOCKS = "▁▂▃▄▅▆▇█"
_SPARKLINE_WIDTH = 12


def is_read_by_term(fitted: Fitted) -> bool:
    """Whether its terms say more than its single coefficients."""
    return bool(fitted.options.terms and fitted.design.terms) or fitted.options.penalty.is_per_term


def ranked(fitted: Fitted) -> list[Contribution]:
    return sorted(contributions_of(fitted), key=lambda contribution: -contribution.importance)


def term_facts(fitted: Fitted, contributions: Sequence[Contribution]) -> list[dict[str, Any]]:
    """Return what the JSON says of each term. What the fit could not tell is None."""
    fits = {fit.name: fit for fit in fitted.term_fits}
    facts = []
    for contribution in contributions:
        fit = fits.get(contribution.term.name)
        facts.append(
            {
                "name": contribution.term.name,
                "text": contribution.term.text,
                "features": contribution.features,
                "df": fit.df if fit else None,
                "alpha": fit.alpha if fit else fitted.report.alpha,
                "importance": contribution.importance,
                "shares_buckets": contribution.shares_buckets,
            }
        )
    return facts


def term_rows(fitted: Fitted, contributions: Sequence[Contribution]) -> list[tuple[str, ...]]:
    """Return a table, with its heading, that leaves out the columns with nothing to say."""
    facts = term_facts(fitted, contributions)
    columns = [
        ["term", *(visible(fact["name"]) + (" *" if fact["shares_buckets"] else "") for fact in facts)],
        ["importance", *(number(fact["importance"], 3) for fact in facts)],
        ["features", *(f"{fact['features']:,}" for fact in facts)],
    ]
    if fitted.term_fits:
        columns.append(["df", *("-" if fact["df"] is None else f"{fact['df']:,.1f}" for fact in facts)])
    if fitted.options.penalty.is_per_term:
        columns.append(["alpha", *(number(fact["alpha"], 2) for fact in facts)])
    means = means_of(fitted)
    shapes = [_shape(fitted, means, contribution.term) for contribution in contributions]
    if any(shapes):
        columns.append(["shape", *shapes])
    return list(zip(*columns, strict=True))


def ranking_lines(fitted: Fitted, top: int | None) -> list[str]:
    everything = ranked(fitted)
    shown = everything[:top]
    classes = fitted.layout.classes
    subject = "Terms" if len(shown) == len(everything) else f"The first {len(shown):,} of {len(everything):,} terms"
    towards = f", towards {visible(classes[1])}" if len(classes) == 2 else ""
    lines = [*paragraph(f"{subject} by importance ({IMPORTANCE}){towards}:"), *table(term_rows(fitted, shown))]
    if any(contribution.shares_buckets for contribution in shown):
        lines.append(SHARED_BUCKETS)
    return lines


def _shape(fitted: Fitted, means: np.ndarray, term: Term) -> str:
    """Return the slope of a number, or a sparkline of the heights along one ordered factor."""
    if fitted.theta.shape[1] > 1 or len(term.primitives) > 1:
        return ""
    if isinstance(term.primitives[0], Value):
        return f"slope {fitted.theta[fitted.layout.dense_starts[term.name], 0] + 0.0:+.3g}"
    profile = profile_of(fitted, means, term, term.lookups[0]) if term.lookups else None
    if profile is None or len(profile.axes) > 1 or not profile.axes[0].is_ordered:
        return ""
    return sparkline(profile.heights[:, 0])


def sparkline(heights: np.ndarray) -> str:
    """Draw the heights from the lowest block to the highest. Of too many, each block has the mean of its stretch."""
    if len(heights) > _SPARKLINE_WIDTH:
        heights = np.array([stretch.mean() for stretch in np.array_split(heights, _SPARKLINE_WIDTH)])
    steps = (heights - heights.min()) / (np.ptp(heights) or 1) * (len(_BLOCKS) - 1)
    return "".join(_BLOCKS[round(step)] for step in steps.tolist())
