"""Giving each written term the parameters that come from the training rows: knots, edges and pooled levels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamlin.design.design import Design
from streamlin.learners.job import Job
from streamlin.learners.terms.sample import RowSample, count_levels, draw_sample
from streamlin.terms import Term
from streamlin.terms.primitives import Column, Expression, Level


def with_fitted_terms(job: Job) -> tuple[Job, tuple[Term, ...]]:
    """Return the job, whose stream may have been copied to be counted, and its terms with all their parameters."""
    terms: tuple[Term, ...] | None = job.checkpoint.recall("terms")
    if terms is not None:
        return job, terms
    unfitted = [term for term in job.design.terms if not term.is_fitted]
    rows = _TrainingRows(job, draw_sample(job, _reading_only(unfitted, job.design)) if unfitted else None)
    terms = tuple(term.fitted(rows) for term in job.design.terms)
    job.checkpoint.remember("terms", terms)
    return rows.job, terms


@dataclass
class _TrainingRows:
    """Answers from the sample, except that levels are counted in all the rows."""

    job: Job
    sample: RowSample | None

    @property
    def rows(self) -> int:
        return self.sample.rows if self.sample else 0

    def distribution(self, expression: Expression) -> tuple[np.ndarray, np.ndarray]:
        assert self.sample
        return self.sample.distribution(expression)

    def level_counts(self, column: Column) -> Mapping[Level, int]:
        assert self.sample
        if self.sample.share == 1:
            return self.sample.level_counts(column)
        if not self.job.source.repeatable:
            self.job = self.job.repeatable()
        terms = [term for term in self.job.design.terms if column in term.columns]
        return count_levels(self.job, _reading_only(terms, self.job.design), column)


def _reading_only(terms: Sequence[Term], design: Design) -> Design:
    """Return a design with the same training rows that reads no more columns than it must."""
    return replace(design, terms=tuple(terms), hash_bits=0) if design.nulls == "impute" else design
