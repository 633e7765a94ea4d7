"""Settling the terms on the training rows: their knots, edges and pooled levels, and which products are hashed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from streamlin.design.design import Design
from streamlin.design.hashing import with_bounded_words, with_hashed, with_terms
from streamlin.design.written import with_reference
from streamlin.learners.job import SETTLED_DESIGN, Job
from streamlin.learners.terms.auto.resources import Resources
from streamlin.learners.terms.cells import lists_cells, products_to_hash
from streamlin.learners.terms.sample import RowSample, count_levels, draw_sample, sample_of
from streamlin.options import FitOptions
from streamlin.terms import Term, Words
from streamlin.terms.base import TrainingSample
from streamlin.terms.building import has_auto
from streamlin.terms.primitives import Column, Expression, Level
from streamlin.terms.vocabulary import Vocabulary


def settled_design(
    design: Design,
    sample: RowSample,
    options: FitOptions,
    all_rows: TrainingSample | None = None,
    resources: Resources | None = None,
) -> Design:
    """Return the design with every parameter that comes from the rows. `fit`, `Trainer` and `inspect` all use this.

    `all_rows` answers for the terms in place of the sample, where the caller can count levels in all the data.
    """
    terms = tuple(term.fitted(all_rows or sample) for term in design.terms)
    if any(isinstance(term, Words) for term in terms):
        terms = with_bounded_words(terms, options, sample.count_classes())
    if has_auto(options.terms_text):
        from streamlin.learners.terms.auto.choosing import chosen_terms

        terms = chosen_terms(terms, sample, options, resources or Resources())
    return with_terms(design, with_hashed(terms, products_to_hash(terms, sample, options)), options)


def with_fitted_terms(job: Job) -> tuple[Job, Design]:
    """Return the job, whose stream may have been copied to be read again, and its settled design."""
    design: Design | None = job.checkpoint.recall(SETTLED_DESIGN)
    if design is not None:
        return job, design
    is_auto = has_auto(job.options.terms_text)
    sampled = [term for term in job.design.terms if is_auto or needs_sample(term)]
    # A stream that is copied in any case can be sampled all over, as a file is.
    if sampled and not job.source.repeatable and (job.rereads or any(term.counts_levels for term in sampled)):
        job = job.repeatable()
    if sampled:
        sample = draw_sample(job, _reading_only(sampled, job.design))
    else:
        sample = sample_of(job.design, job.source.name, [])
    all_rows = _TrainingRows(job, sample)
    _check_references_early(all_rows)
    if is_auto:
        job.listener.begin("Choosing terms", None)
    budget = job.runner.budget
    resources = Resources(budget.threads, budget.memory - job.needs().total(1))
    design = settled_design(job.design, sample, job.options, all_rows, resources)
    job.checkpoint.remember(SETTLED_DESIGN, design)
    return job, design


def needs_sample(term: Term) -> bool:
    return not term.is_fitted or lists_cells(term) or bool(with_reference([term]))


@dataclass
class _TrainingRows:
    """Answers from the sample, except that levels are counted in all the rows."""

    job: Job
    sample: RowSample
    _counts: dict[Column, Mapping[Level, int]] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        return self.sample.rows

    def distribution(self, expression: Expression) -> tuple[np.ndarray, np.ndarray]:
        return self.sample.distribution(expression)

    def vocabulary(self, column: Column, ngrams: int) -> Vocabulary:
        return self.sample.vocabulary(column, ngrams)

    def level_counts(self, column: Column) -> Mapping[Level, int]:
        if self.sample.share == 1:
            return self.sample.level_counts(column)
        if column not in self._counts:
            terms = [term for term in self.job.design.terms if column in term.columns]
            self._counts[column] = count_levels(self.job, _reading_only(terms, self.job.design), column)
        return self._counts[column]


def _check_references_early(rows: _TrainingRows) -> None:
    """A misspelt level should not cost a whole fit. That of a stream can be told only at its end."""
    if not (rows.job.source.repeatable and rows.sample.rows):
        return
    for term in with_reference(rows.job.design.terms):
        if term.reference not in rows.sample.level_counts(term.column):
            term.reference_level(rows.level_counts(term.column))


def _reading_only(terms: Sequence[Term], design: Design) -> Design:
    """Return a design with the same training rows that reads no more columns than it must."""
    return replace(design, terms=tuple(terms), hash_bits=0) if design.nulls == "impute" else design
