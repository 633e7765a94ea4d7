"""Encodes a sample as a fit would, and asks for the plan that would follow."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamlin.design.hashing import hashed_warnings, newly_hashed
from streamlin.design.layout import Layout, TooManyLevels
from streamlin.design.naming import public_positions
from streamlin.design.roles import Roles
from streamlin.design.targets import near_duplicates
from streamlin.design.written import check_references, constant_term_warnings
from streamlin.encoding.encoder import Encoder
from streamlin.encoding.tally import Tally, undefined_warnings
from streamlin.errors import DataError, LimitError
from streamlin.inspection.sample import Sample
from streamlin.learners.job import check_trainable
from streamlin.learners.planning import plan_fit
from streamlin.learners.terms.fitting import settled_design
from streamlin.learners.terms.sample import sample_of
from streamlin.options import FitOptions, RunOptions
from streamlin.runners.budget import Budget, Needs
from streamlin.runners.stream import encoded
from streamlin.terms.primitives import Level


@dataclass
class Forecast:
    roles: Roles
    layout: Layout
    tally: Tally = field(default_factory=Tally)
    class_rows: Counter[Level] = field(default_factory=Counter)
    tail_entries: int = 0
    plan: dict[str, Any] | None = None
    warnings: list[str] = field(default_factory=list)


def forecast(roles: Roles, sample: Sample, options: FitOptions, run: RunOptions) -> Forecast:
    unsettled = roles.design
    if options.terms:
        share = sample.rows / sample.source_rows if sample.source_rows else 0.0
        rows = sample_of(roles.design, roles.source.name, sample.pieces, share)
        roles = roles.with_design(settled_design(roles.design, rows, options))
    options = roles.design.options_for(options)
    while True:
        try:
            ahead = _encode(roles, sample)
            break
        except TooManyLevels as error:
            roles = roles.hashing(error.columns, options)
    built = [term.name for term in roles.design.terms if term.is_sized_by_sample]
    hashed = [name for name in newly_hashed(unsettled, roles.design) if name in built]
    ahead.warnings += hashed_warnings(hashed, roles.design) + constant_term_warnings(roles.design.terms)
    ahead.warnings += undefined_warnings(ahead.tally, "" if sample.whole else " in the sample")
    ahead.warnings += near_duplicates(ahead.layout.classes)
    try:
        check_trainable(roles.source.name, roles.design, ahead.tally, ahead.layout.classes)
        check_references(ahead.layout)
        ahead.plan = _plan(ahead, sample.source_rows, options, Budget.of(run))
    except (DataError, LimitError) as obstacle:
        doubt = "" if sample.whole else ", unless the other rows differ from the sample"
        ahead.warnings.append(f"A fit would stop here{doubt}. {obstacle}")
    return ahead


def _encode(roles: Roles, sample: Sample) -> Forecast:
    encoder = Encoder.for_training(roles.design)
    ahead = Forecast(roles, encoder.layout)
    pieces = (piece._replace(batch=piece.batch.select(encoder.inputs)) for piece in sample.pieces)
    for block, tally in encoded(pieces, encoder):
        ahead.tally = ahead.tally.merge(tally)
        if block is not None:
            ahead.layout = block.layout
            ahead.tail_entries += block.tail.expanded().entries
            if not roles.design.numeric_target:
                counts = np.bincount(block.target).tolist()
                ahead.class_rows.update(dict(zip(block.layout.classes, counts, strict=False)))
    ahead.layout = ahead.layout.sorted()
    return ahead


def _plan(ahead: Forecast, rows: int | None, options: FitOptions, budget: Budget) -> dict[str, Any]:
    needs = Needs.of(ahead.roles.source, Encoder.for_training(ahead.roles.design))
    plan = plan_fit(options, ahead.layout, rows, ahead.tail_entries / ahead.tally.used, needs, budget)
    budget.reserve(plan.needs)
    return {
        "model": options.model,
        "solver": plan.solver,
        "features": len(public_positions(ahead.layout)),
        "memory": plan.needs.total(budget.threads),
        "budget": budget.memory,
        "threads": budget.threads,
    }
