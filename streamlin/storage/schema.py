"""The stored format: every record's tag and fields, and the class that it is built as.

The tags and field names here are the format. A class may move or be renamed if its line follows, and an attribute may
be renamed by writing its field as `stored_name=attribute`. Any other change needs a migration.
"""

from collections.abc import Sequence
from dataclasses import fields
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from streamlin.storage.container import Record, is_plain

RECORDS = {
    "block": ("blocks.block:Block", "layout columns tail target weights folds offset group"),
    "bucket value": ("model.bucket_values:BucketValue", "bucket term name rows"),
    "chain": ("learners.online.chain:Chain", "is_perceptron head table rates counters by_class"),
    "checkpoint": ("runners.checkpoint:Saved", "options fingerprint settled activity progress command"),
    "class ranks": ("metrics.class_ranks:ClassRanks", "scorer cells kept counts"),
    "coefficients": ("states.derivatives:Coefficients", "layout centre theta"),
    "column": ("terms.primitives:Column", "name kind width zone levels_are"),
    "constant": ("terms.primitives:Constant", "value"),
    "days": ("terms.primitives:Days", "column"),
    "operation": ("terms.primitives:Operation", "operator operands"),
    "course": (
        "learners.online.passes:OnlineProgress",
        "states moments no_moments source_rows lanes=strata tally passes finished buffers rows places plan",
    ),
    "curves": ("metrics.curves:Curves", "scorer charted rankings calibration"),
    "derivatives": (
        "states.derivatives:Derivatives",
        "at loss weight gradient halves=half_grams side_limit insist hessian_share seed",
    ),
    "design": (
        "design.design:Design",
        "terms target labels_are numeric_target weight nulls hash_bits holdout seed reading "
        "where offset group separate_buckets column_order",
    ),
    "deviance": ("model.fitted:Deviance", "residual null parameters weight"),
    "distribution": ("metrics.distribution:Distribution", "points runs"),
    "fading": ("states.fading:Fading", "inner half_life rows"),
    "folds": ("states.base:Folds", "parts"),
    "held rows": ("learners.terms.held:HeldRows", "terms batches rows"),
    "head curvature": ("states.head_curvature:HeadCurvature", "at places has_dense stride diagonal half_grams"),
    "layout": ("design.layout:Layout", "terms buckets sparse_first sparse_stop keys classes separate_buckets"),
    "many": ("states.base:Many", "parts"),
    "metrics": (
        "metrics.sums:Metrics",
        "scorer rows errors loss_sum cells ranking strangers=unknown_labels brier_sum forecast_sum class_ranks top "
        "top_weight fully_summed",
    ),
    "model": (
        "model.fitted:Fitted",
        "design layout options centre theta spread class_shares report std_error degrees_of_freedom fisher "
        "fisher_shares moments steps target_mean "
        "means term_fits band bucket_values covariance deviance",
    ),
    "moments": ("states.moments:Moments", "layout centre present half class_sums side_limit target"),
    "offset histogram": ("states.offsets:OffsetHistogram", "positive centre powers positives"),
    "online": (
        "learners.online.state:Online",
        "options layout held scaling chain met expected_rows first_pass curve unfaded repeated",
    ),
    "options": (
        "options:FitOptions",
        "model solver target features exclude categorical hash hash_bits terms alpha l1_ratio shrinkage standardize "
        "where offset group "
        "half_life std_errors "
        "intercept weight class_weight nulls passes tol seed learning_rate shuffle average holdout",
    ),
    "progress": ("runners.scan:Progress", "leaves trees partial"),
    "ranking": ("metrics.distribution:Ranking", "negatives positives"),
    "reading": (
        "read_options:Reading",
        "na decimal date_format units quote escape delimiter encoding skip_rows header skip_bad_rows missing_numbers "
        "unnamed_columns",
    ),
    "report": (
        "model.fitted:Report",
        "solver rows skipped_rows held_out_rows filtered_rows earlier_rows "
        "passes converged alpha l1_ratio shrinkage objective distance "
        "progressive_loss curve path holdout no_inference std_errors groups notes warnings seconds resumed "
        "offset_sum offset_weight",
    ),
    "residuals": (
        "metrics.sums:Residuals",
        "scorer rows weight square_sum absolute_sum target_mean target_square_sum target_absolute_sum residual_sum "
        "offset_gain fully_summed",
    ),
    "rule": ("rules.tree:Comparison", "column operator value kind"),
    "compound rule": ("rules.tree:Compound", "operator parts"),
    "run": ("metrics.distribution:Run", "values weights added"),
    "sample": ("states.sample:ImportanceSample", "share spare_rows seed seen_rows blocks"),
    "saturation": ("states.derivatives:Saturation", "at before squares swing=log_odds_change"),
    "scaling": (
        "learners.online.scaling:Scaling",
        "centre centred active spread factor matrix units constant row_weight row_entries",
    ),
    "scanned": ("runners.scan:Scanned", "state tally"),
    "scatter": ("metrics.curves:Scatter", "scorer points"),
    "score_products": ("states.sandwich:ScoreProducts", "at halves=half_grams"),
    "scorer": ("model.scorer:Scorer", "centre theta classes has_probabilities cutoff target_mean"),
    "search": (
        "solvers.search:Search",
        "trial status point value gradient direction slope step decrement distance radius strikes=end_signs "
        "history hessian stretch=step_scale curvature travelled tuning",
    ),
    "standing": (
        "learners.logistic.minimiser:FitProgress",
        "summary tally solver searches losses=validation_losses passes curve",
    ),
    "steps": ("model.steps:Steps", "scaling chain met seen settled reach planes dense_sums weight unfaded"),
    "summary": (
        "states.summary:Summary",
        "layout centre present drift reach squares class_sums dense_by_class tail_reach rows moments lightest",
    ),
    "tail": ("blocks.tail:Tail", "starts positions values"),
    "term fit": ("model.fitted:TermFit", "name alpha df"),
    "tally": (
        "encoding.tally:Tally",
        "used unlabelled incomplete weightless other_side unseen unseen_nulls bad_rows undefined filtered "
        "offset_sum offset_weight",
    ),
    "target moments": ("states.moments:TargetMoments", "centre squares products"),
    "vocabulary": (
        "terms.vocabulary:Vocabulary",
        "ngrams lines counts texts other_count words_a_text expected_words is_of_stream",
    ),
    "trainer": (
        "api.incremental.learnt:Learnt",
        "options tally design state blank notes warnings late left_out sample held hashed_rows ahead",
    ),
    "tuning": ("solvers.marginal_likelihood:Tuning", "variances is_held updates change reach freedom"),
    "two-level hessian": ("solvers.two_level:TwoLevelHessian", "head aggregates matrices diagonal"),
    "whole hessian": ("solvers.posterior:WholeHessian", "matrix"),
}
# A term's record is tagged "term.KIND", and holds the parameters of that kind in `streamlin.terms.KINDS`.
_TERM = "term."
_TAGS = {f"streamlin.{home}": tag for tag, (home, _) in RECORDS.items()}


def class_of(tag: str) -> Any:
    """Its module is imported only now, so that loading a model does not wait for the learners."""
    if tag.startswith(_TERM):
        return import_module("streamlin.terms").KINDS[tag.removeprefix(_TERM)]
    module, _, name = RECORDS[tag][0].partition(":")
    return getattr(import_module(f"streamlin.{module}"), name)


@cache
def attributes_of(tag: str) -> dict[str, str]:
    """Map each stored field of a record to the attribute that holds it."""
    if tag.startswith(_TERM):
        return {field.name: field.name for field in fields(class_of(tag))}
    return {field.partition("=")[0]: field.rpartition("=")[2] for field in RECORDS[tag][1].split()}


def to_records(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float | np.ndarray):
        return value
    if isinstance(value, tuple) and is_plain(value):
        return tuple(value)
    if isinstance(value, Sequence):
        return tuple(map(to_records, value))
    if isinstance(value, dict):
        return {key: to_records(item) for key, item in value.items()}
    tag = _TAGS.get(f"{type(value).__module__}:{type(value).__name__}") or _TERM + value.kind
    return Record(tag, {name: to_records(getattr(value, attribute)) for name, attribute in attributes_of(tag).items()})


def from_records(value: Any) -> Any:
    """A field that an older format lacks takes the default of its attribute."""
    if isinstance(value, tuple):
        return value if is_plain(value) else tuple(map(from_records, value))
    if isinstance(value, dict):
        return {key: from_records(item) for key, item in value.items()}
    if not isinstance(value, Record):
        return value
    attributes = attributes_of(value.tag)
    return class_of(value.tag)(**{attributes[name]: from_records(item) for name, item in value.fields.items()})
