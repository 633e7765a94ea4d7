"""One-pass models of different data, combined exactly into the model of all of it."""

import shlex
import time
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import reduce
from typing import Any

from streamlin.design.design import Design
from streamlin.design.targets import near_duplicates
from streamlin.design.written import is_usual, pinned_text, spanning
from streamlin.encoding.tally import Tally
from streamlin.errors import UsageError
from streamlin.learners.moments.learner import solve
from streamlin.methods import METHODS, is_honoured, one_pass_models
from streamlin.model.fitted import Fitted
from streamlin.options import SOLVE_OPTIONS, FitOptions, flag
from streamlin.penalty import PER_TERM
from streamlin.read_options import CELL_OPTIONS, Reading
from streamlin.states.fading import Fading
from streamlin.states.moments import Moments
from streamlin.storage import digest
from streamlin.terms import Term
from streamlin.terms.primitives import items_in
from streamlin.wording import listed


def merge(models: Sequence[Fitted], names: Sequence[str], changes: dict[str, Any]) -> Fitted:
    """`changes` holds those of the solve options that the user gave."""
    started, first = time.perf_counter(), models[0]
    parts = [_moments(model, name) for model, name in zip(models, names, strict=True)]
    check_same_terms([model.design for model in models], first.options, "models")
    for model, name in zip(models[1:], names[1:], strict=True):
        if difference := design_difference(first.design, model.design):
            raise UsageError(f"{names[0]} and {name} cannot be merged: {difference}.")
    parts = [part.reordered(first.design.terms) for part in parts]
    reports = [model.report for model in models]
    tallies = [report.tally() for report in reports]
    options = _options(models, names, changes)
    reading, differences = _pooled_reading([model.design.reading for model in models])
    design = replace(first.design, reading=reading)
    if len({model.options.half_life for model in models}) > 1:
        raise UsageError("The models cannot be merged: they differ in --half-life.")
    if len({model.design.group for model in models}) > 1:
        raise UsageError("The models cannot be merged: they differ in --group. Fit them all with the same.")
    notes = []
    if len({model.options.where for model in models}) > 1:
        # One shard's filter would go on to drop the other shards' kinds of row, under --init and --config.
        options, design = replace(options, where=None), replace(design, where=None)
        notes.append("The models differ in --where, so the merged one keeps no filter.")
    in_order = (Fading(part, options.half_life, report.rows) for part, report in zip(parts, reports, strict=True))
    fitted = solve(reduce(Fading.merge, in_order).inner, reduce(Tally.merge, tallies), design, options, names[0])
    warnings = (*differences, *_repeats(parts, names), *near_duplicates(fitted.layout.classes), *fitted.report.warnings)
    if options.half_life is not None and len(models) > 1:
        notes.append(f"Under --half-life, the rows of {names[0]} count as the oldest.")
    report = replace(
        fitted.report, notes=(*notes, *fitted.report.notes), warnings=warnings, seconds=time.perf_counter() - started
    )
    return replace(fitted, report=report)


def _pooled_reading(readings: Sequence[Reading]) -> tuple[Reading, list[str]]:
    """What is missing for one model is missing for all. Any other option is kept if no two set it differently."""
    pooled: dict[str, Any] = {}
    for option in fields(Reading):
        values = list(dict.fromkeys(getattr(reading, option.name) for reading in readings))
        chosen = [value for value in values if value != option.default]
        if option.name in ("na", "missing_numbers"):
            pooled[option.name] = tuple(dict.fromkeys(each for value in values for each in value))
        elif len(chosen) == 1:
            pooled[option.name] = chosen[0]
    reading = Reading(**pooled)
    differing = [flag(name) for name in CELL_OPTIONS if len({getattr(each, name) for each in readings}) > 1]
    if not differing:
        return reading, []
    kept = reading.spelt(CELL_OPTIONS) or "the default options"
    return reading, [f"The models differ in {', '.join(differing)}. The merged one reads text with {kept}."]


def _repeats(parts: Sequence[Moments], names: Sequence[str]) -> list[str]:
    first_with: dict[str, int] = {}
    return [
        f"{names[earlier]} and {names[index]} hold the same sums, so their rows count twice."
        for index, part in enumerate(parts)
        if (earlier := first_with.setdefault(digest(part), index)) != index
    ]


def _moments(model: Fitted, name: str) -> Moments:
    if model.moments is None:
        raise UsageError(
            f"{name} is a {model.options.model} model, and only {', '.join(one_pass_models())} can be merged exactly. "
            "Fit it on all the files at once."
        )
    if model.options.class_weight:
        raise UsageError(f"{name} was fitted with --class-weight, whose weights hold for its own rows only.")
    return model.moments


def check_same_terms(designs: Sequence[Design], options: FitOptions, what: str) -> None:
    """Refuse shards whose terms differ in more than their usual columns, and say what to fit them all with."""
    written = [{term.name: term for term in design.terms if not is_usual(term)} for design in designs]
    names = dict.fromkeys(name for terms in written for name in terms)
    differing = [name for name in names if any(terms.get(name) != written[0].get(name) for terms in written)]
    if not differing:
        return
    problem = f"The {what} cannot be merged: they differ in the terms {listed(differing)}"
    if all(_weighs_words(terms.get(name)) for terms in written for name in differing):
        raise UsageError(f"{problem}, since each weighs words by its own rows. Give all the data to one fit.")
    pinned = pinned_text(spanning([design.terms for design in designs]), options.terms_text)
    if not pinned or pinned == options.terms_text:
        raise UsageError(f"{problem}. Fit them all with the same --terms, --categorical and --hash.")
    raise UsageError(f"{problem}, or in their knots, edges or levels. Fit them all with --terms {shlex.quote(pinned)}")


def _weighs_words(term: Term | None) -> bool:
    bag = None if term is None else term.bag
    return bag is not None and any(items.vocabulary is not None for items in items_in(bag.factor))


def design_difference(first: Design, second: Design) -> str | None:
    """Why rows encoded under the two cannot be pooled, if they cannot."""
    ours, theirs = ({term.name: term for term in design.terms} for design in (first, second))
    if lone := sorted(ours.keys() ^ theirs.keys()):
        return f"only one has the columns {listed(lone)}. Fit both with the same --features"
    if retyped := [name for name in ours if ours[name] != theirs[name]]:
        return f"they read {listed(retyped)} as different types. Fit both with the same --categorical and --hash"
    if first.numeric_target != second.numeric_target:
        return "only one has a numeric target"
    if first.labels_are != second.labels_are:
        return f"their labels are of different types, {first.labels_are} and {second.labels_are}"
    for name in ("target", "weight", "offset", "nulls", "hash_bits"):
        values = getattr(first, name), getattr(second, name)
        if None in values and values != (None, None):
            return f"they differ in {flag(name)}, which only one has"
        if values[0] != values[1]:
            return f"they differ in {flag(name)}, {str(values[0])!r} and {str(values[1])!r}"
    if _bucket_shares(first) != _bucket_shares(second):
        return "their hashed terms lie in other buckets. Fit both with the same --alpha and order of columns"
    return None


def _bucket_shares(design: Design) -> dict[str, range]:
    return design.empty_layout().bucket_ranges


def _options(models: Sequence[Fitted], names: Sequence[str], changes: dict[str, Any]) -> FitOptions:
    first = models[0].options
    model = changes.get("model", first.model)
    if model not in one_pass_models() or METHODS[model].has_numeric_target != first.method.has_numeric_target:
        raise UsageError(f"The moments in {names[0]}, a {first.model} model, cannot be solved as --model {model}.")
    chosen = {}
    for option in (option for option in fields(first) if option.name in SOLVE_OPTIONS):
        values = {getattr(each.options, option.name) for each in models}
        # LDA takes no number as its alpha, but can have a penalty for each term in place of shrinkage.
        keeps_per_term = PER_TERM in values and changes.get("shrinkage") is None
        if option.name in changes or not (keeps_per_term or is_honoured(option.name, METHODS[model])):
            values = {changes.get(option.name, option.default)}
        if len(values) > 1:
            raise UsageError(f"The models differ in {flag(option.name)}; say which the merged model is to have.")
        chosen[option.name] = values.pop()
    if chosen["alpha"] == "auto":
        raise UsageError("--alpha auto needs the folds, which a model does not keep. Give --alpha a number.")
    return replace(first, **chosen, std_errors=None if chosen["alpha"] else first.std_errors)
