"""Robust and clustered standard errors, for any fit whose Hessian is known. They take one more pass."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from streamlin.design.layout import Layout
from streamlin.encoding.encoder import Encoder
from streamlin.errors import DataError, LimitError
from streamlin.learners.job import Job
from streamlin.learners.parametrization import Parametrization
from streamlin.losses import count_pairs, pair_contrasts
from streamlin.model.fitted import Fitted
from streamlin.runners.budget import Needs
from streamlin.runners.scan import Scan, plan_leaves
from streamlin.runners.stream import encoded, pieces
from streamlin.sources import Split
from streamlin.states.derivatives import Coefficients
from streamlin.states.sandwich import GroupScores, KnownGroups, ScoreProducts
from streamlin.wording import counted, in_bytes

_FEW_GROUPS = 30
_MATRIX_COPIES = 6
# A sandwich this far below the model's own error is what rounding and the tolerance leave of zero.
_VANISHING = 1e-6
# Sums for groups that may not exist must cost less than a scan that lists the groups, and little memory.
_ROWS_A_NUMBER, _SPARE_BYTES = 16, 64 << 20

# The sorted keys of the groups, or a range that holds them all.
Groups = np.ndarray | range


@dataclass(frozen=True)
class Optimum:
    """What a sandwich needs to know of a fit. Matrices have the free coefficients of each free score in turn."""

    at: Coefficients
    parametrization: Parametrization
    root: np.ndarray  # rootᵀ root is the inverse of the Hessian of the summed loss
    weight: float  # of all the rows
    bounds: np.ndarray  # for each coordinate, on the gradient of the loss of any set of rows
    dispersion: float = 1.0  # the variance of a residual, in units of the one that the Hessian implies
    unbounded: np.ndarray | bool = False  # the free coefficients that have no finite estimate


def find_groups(job: Job, layout: Layout) -> Groups | None:
    """Return the keys of the groups, if the errors will be clustered. The features are not read for this.

    It comes before the fit, and stops as soon as there are too many for a model as wide as `layout`.
    """
    if job.options.error_kind != "clustered":
        return None
    span = _span_of_groups(job)
    return span if span is not None and _GroupLimit.of(job, layout).has_room_for(span) else _listed_groups(job, layout)


def _span_of_groups(job: Job) -> range | None:
    """Return the whole numbers between the least group and the greatest, if footers tell them and they are few."""
    ends = []
    for split in job.source.splits:
        bounds = split.bounds(str(job.design.group))
        if (
            bounds is None
            or bounds.has_nulls
            or bounds.ends is None
            or not pa.types.is_signed_integer(bounds.ends.type)
        ):
            return None
        ends += bounds.ends.to_pylist()
    is_narrow = ends and max(ends) - min(ends) < (job.source.rows or 0) // _ROWS_A_NUMBER
    return range(min(ends), max(ends) + 1) if is_narrow else None


def _listed_groups(job: Job, layout: Layout) -> np.ndarray:
    job.listener.begin("Counting groups", None)
    encoder = Encoder.for_training(replace(job.design, terms=(), hash_bits=0))
    check = _GroupLimit.of(job, layout).check
    leaves = [leaf.splits for leaf in plan_leaves(job.source.splits, encoder.batch_rows)]
    with closing(job.runner.map(partial(_new_groups_in, encoder, KnownGroups(), check), leaves)) as found:
        return np.sort(_new_among(found, KnownGroups(), check))


def _new_groups_in(
    encoder: Encoder, known: KnownGroups, check: Callable[[int], None], splits: Sequence[Split]
) -> np.ndarray:
    blocks = (block for block, _ in encoded(pieces(splits, encoder), encoder))
    return _new_among((block.group for block in blocks if block is not None and block.group is not None), known, check)


def _new_among(parts: Iterable[np.ndarray], known: KnownGroups, check: Callable[[int], None]) -> np.ndarray:
    new = [np.zeros(0, np.int64)]
    for keys in parts:
        if len(found := known.add(keys)):
            new.append(found)
            check(len(known.keys))
    return np.concatenate(new)


@dataclass(frozen=True)
class _GroupLimit:
    """How many groups the memory budget has room for."""

    column: str
    others: Needs
    bytes_a_group: int
    is_copied: bool  # on a cluster, where each task has a table of its own
    memory: int

    @classmethod
    def of(cls, job: Job, layout: Layout) -> "_GroupLimit":
        outputs = max(len(layout.classes) - 1, 1)
        others = replace(job.needs(), solver=_MATRIX_COPIES * 8 * (layout.width * outputs) ** 2)
        each = GroupScores.bytes_a_group(layout.width, outputs)
        return cls(str(job.design.group), others, each, job.runner.remote, job.runner.budget.memory)

    def needs(self, groups: int) -> Needs:
        table = groups * self.bytes_a_group
        if self.is_copied:
            return replace(self.others, state=table)
        return replace(self.others, solver=self.others.solver + table)

    def has_room_for(self, span: range) -> bool:
        is_small = len(span) * self.bytes_a_group <= _SPARE_BYTES and not self.is_copied
        return is_small and self.needs(len(span)).total(1) + _SPARE_BYTES <= self.memory

    def check(self, groups: int) -> None:
        if self.needs(groups).total(1) <= self.memory:
            return
        fixed = self.others.total(1)
        each = self.needs(1).total(1) - fixed
        raise LimitError(
            f"{self.column!r} has {groups:,} groups or more. Clustered standard errors take {in_bytes(each)} for each, "
            f"so a budget of {in_bytes(self.memory)} has room for {max(self.memory - fixed, 0) // each:,}. Raise "
            "--memory, have fewer features, or give --std-errors model, which takes the rows to be independent."
        )


def sandwich(fitted: Fitted, optimum: Optimum, job: Job, groups: Groups | None) -> tuple[Fitted, np.ndarray | None]:
    """Return the model with its report brought up to date, and a root of H⁻¹ (Σ ssᵀ) H⁻¹ unless there is none."""
    report = fitted.report
    if job.options.passes is not None and report.passes >= job.options.passes:
        return fitted.without_errors(
            f"They are {job.options.error_kind}, which takes one more pass; raise --passes."
        ), None
    report = replace(report, passes=report.passes + 1)
    activity, warnings = f"Pass {report.passes}", []
    if groups is None:
        products = _over_rows(job, activity, optimum, report.rows)
    else:
        products, count, even_count = job.checkpoint.once(
            "group products", partial(_over_groups, job, activity, optimum, report.rows, groups)
        )
        report = replace(report, groups=count)
        if count < 2:
            reason = f"Every row is in one group of {job.design.group!r}, and clustering needs many; see --group."
            return replace(fitted, report=report).without_errors(reason), None
        products = products * (count / (count - 1))
        warnings += _few_groups(str(job.design.group), count, even_count)
    # Whitened by the Hessian, the products are well conditioned.
    variances, axes = np.linalg.eigh(optimum.root @ products @ optimum.root.T)
    root = (axes * np.sqrt(np.maximum(variances, 0))).T @ optimum.root
    vanishing = _vanishing(optimum, root, report.rows)
    cause = f"single {'rows' if groups is None else 'groups'} decide them, so the sandwich sees no variance"
    if vanishing.any() and vanishing[root.any(axis=0)].all():
        return replace(fitted, report=report).without_errors(f"The coefficients have none, since {cause}."), None
    if names := optimum.parametrization.named(np.resize(optimum.parametrization.free, len(vanishing))[vanishing]):
        warnings.append(f"Do not trust the standard errors of {names}: {cause}.")
    return replace(fitted, report=replace(report, warnings=(*report.warnings, *warnings))), root


def _over_rows(job: Job, activity: str, optimum: Optimum, rows: int) -> np.ndarray:
    layout, outputs = optimum.at.layout, optimum.at.theta.shape[1]
    matrices = 8 * count_pairs(outputs) * layout.width**2
    job.runner.budget.reserve(replace(job.needs(), state=matrices))
    start, encoder = partial(ScoreProducts.empty, optimum.at), replace(job.encoder, layout=layout, observer=None)
    scanned = job.checkpoint.once("score products", lambda: job.scan(activity, start, encoder))
    _check_unchanged(scanned.tally.used, rows)
    mixes = pair_contrasts(outputs)[:, : max(outputs - 1, 1)]
    return optimum.parametrization.over_scores(scanned.state.half_grams, mixes)


def _over_groups(job: Job, activity: str, optimum: Optimum, rows: int, keys: Groups) -> tuple[np.ndarray, int, float]:
    """Return the products, the number of groups, and how many groups of one size would tell as much."""
    layout, parametrization = optimum.at.layout, optimum.parametrization
    limit = _GroupLimit.of(job, layout)
    if isinstance(keys, range):  # The fit may have found more features than there was room for.
        keys = keys.start + np.arange(len(keys)) if limit.has_room_for(keys) else _listed_groups(job, layout)
    limit.check(len(keys))
    job.runner.shed_blocks(job.runner.budget.reserve(limit.needs(len(keys))))
    state = GroupScores(optimum.at, keys, optimum.bounds, job.runner.budget.threads)
    scan = Scan(replace(job.encoder, layout=layout, observer=None), state.shared)
    scores = job.runner.scan(job.source, scan, activity, job.listener).state
    sizes = scores.sizes.astype(float)
    _check_unchanged(int(sizes.sum()), rows)
    products = scores.products()
    outputs = len(products) // layout.width
    blocks = [np.hsplit(band, outputs) for band in np.vsplit(products, outputs)]
    free = [[parametrization.free_sums(parametrization.free_sums(each.T).T) for each in band] for band in blocks]
    return np.block(free), int(np.count_nonzero(sizes)), float(rows**2 / (sizes @ sizes))


def _check_unchanged(rows: int, expected: int) -> None:
    if rows != expected:
        raise DataError("The data changed between passes. Fit a copy that stays as it is.")


def _few_groups(column: str, count: int, even_count: float) -> list[str]:
    if count < _FEW_GROUPS:
        problem = f"{column!r} has only {counted(count, 'group')}"
    elif even_count < _FEW_GROUPS / 2:
        problem = f"The {count:,} groups of {column!r} are so uneven that they tell as much as {even_count:.0f} alike"
    else:
        return []
    return [
        f"{problem}, so clustered standard errors are unreliable, and mostly too small. "
        f"They need {_FEW_GROUPS} or more."
    ]


def _vanishing(optimum: Optimum, root: np.ndarray, rows: int) -> np.ndarray:
    """Tell which errors are zero but for rounding, as where a coefficient fits its own unit exactly."""
    usual = np.sqrt(optimum.dispersion * optimum.weight / rows) * np.linalg.norm(optimum.root, axis=0)
    return (np.linalg.norm(root, axis=0) < _VANISHING * usual) & ~np.asarray(optimum.unbounded)
