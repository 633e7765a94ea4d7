"""Which solver a fit takes, and how much memory."""

import math
from dataclasses import dataclass, replace

from streamlin.design.layout import Layout
from streamlin.learners.alpha_path import FOLDS, LOGISTIC_CANDIDATES
from streamlin.limits import MAX_HEAD_CELLS, MAX_HEAD_CELLS_FOR_LEVELS, MAX_MATRIX_SIDE
from streamlin.losses import count_pairs
from streamlin.options import FitOptions
from streamlin.runners.budget import Budget, Needs
from streamlin.solvers.optimisers import optimiser_for
from streamlin.states.moments import check_side, fewer_features

# Up to this width, L-BFGS is preconditioned by the whole Gram matrix.
GRAM_WIDTH = 1200
# Newton takes about a tenth of the passes of L-BFGS, so it wins while a row's Hessian costs less than ten
# decodings, or while the whole pass takes under a second anyway. These count multiplications.
_ROW_WORK, _PASS_WORK = 40_000, 5e9
AUTO_SIDE = 2048
# Copies of the matrix, or of the coefficients, that a solver holds at once.
_MATRIX_COPIES, _VECTOR_COPIES = 5, 12
# With more coefficients than this, the vectors of all the candidates of --alpha auto would outweigh the data.
_SHARED_PASS_COEFFICIENTS = 1 << 15
_LEAST_HEAD_CELLS = 1 << 14
_ONLINE_BUFFERS = 120_000_000
# A level takes far more as a Python object than its coefficients do: its text, its key and its place in a lookup.
# Each state may have found its own. The finished model has them sorted, named and written out as well.
_LEVEL_IN_A_STATE, _LEVEL_IN_THE_MODEL = 100, 300


@dataclass(frozen=True)
class FitPlan:
    solver: str
    needs: Needs
    side_limit: int = 0  # how wide the layout may grow while its matrices still fit
    head_cells: int = 0  # that a two-level Hessian may have
    candidates_take_turns: bool = False  # under --alpha auto, where they would not share their passes


def plan_fit(
    options: FitOptions, layout: Layout, rows: int | None, tail_entries: float, needs: Needs, budget: Budget
) -> FitPlan:
    """Add the fit's own memory to the `needs` of reading. A row has `tail_entries` sparse values on average."""
    plan = _plan(options, layout, rows, tail_entries, needs, budget)
    if budget.fits(plan.needs):
        return plan
    way_out = _way_out(options, layout, rows, needs, budget, plan.solver)
    return replace(plan, needs=replace(plan.needs, way_out=way_out))


def _way_out(options: FitOptions, layout: Layout, rows: int | None, needs: Needs, budget: Budget, refused: str) -> str:
    """Return advice for a job that does not fit. It names another solver only if that one does."""
    solvers = ["lbfgs"] if options.penalty.by_validation else ["lbfgs", "sgd"]
    if options.method.has_numeric_target:
        solvers = []
    fitting = []
    for solver in solvers:
        other = FitOptions(solver=solver, alpha="auto" if options.penalty.by_validation else None)
        if solver != refused and budget.fits(_plan(other, layout, rows, 0, needs, budget).needs):
            fitting.append(solver)
    if not fitting:
        return f"Or have {fewer_features(layout)}."
    return f"Or use --model logistic with --solver {' or '.join(fitting)}, or have {fewer_features(layout)}."


def _plan(
    options: FitOptions, layout: Layout, rows: int | None, tail_entries: float, needs: Needs, budget: Budget
) -> FitPlan:
    width, classes = layout.width, len(layout.classes)
    outputs = classes if classes > 2 else 1
    vector, validating = 8 * width * outputs, options.penalty.by_validation
    if options.method.is_one_pass:
        needs = replace(needs, state=vector, solver=_MATRIX_COPIES * vector)
        return _with_matrices("direct", layout, FOLDS if validating else 1, 1, needs, budget, insist=True)
    if options.method.is_online:
        return FitPlan(options.method.solver, replace(needs, solver=_ONLINE_BUFFERS + _VECTOR_COPIES * vector))
    from streamlin.learners.logistic.pilot import pilot_bytes

    candidates = LOGISTIC_CANDIDATES if validating else 1
    needs = replace(needs, state=(2 * candidates + 2) * vector, solver=pilot_bytes(layout, rows))
    optimiser = optimiser_for(options.solver, hessian_is_affordable=True)
    if optimiser.uses_hessian:
        pairs = count_pairs(outputs)
        insist = options.method.holds_matrix
        matrices = candidates * pairs + (1 if options.penalty.is_zero else 0)
        newton = _with_matrices(optimiser.name, layout, matrices, outputs, needs, budget, insist)
        row_work = pairs * (layout.dense + tail_entries) ** 2 / 2
        cheap = row_work <= _ROW_WORK or row_work * (rows or math.inf) <= _PASS_WORK
        if insist or (cheap and width <= newton.side_limit and budget.fits(newton.needs)):
            return newton
    optimiser = optimiser_for(options.solver, hessian_is_affordable=False)
    take_turns = validating and width * outputs > _SHARED_PASS_COEFFICIENTS
    if take_turns:
        candidates = 1
        needs = replace(needs, state=4 * vector)
    vectors = candidates * (_VECTOR_COPIES + 2 * optimiser.history)
    gram_width = 0 if options.penalty.is_per_term else GRAM_WIDTH
    gram = 8 * width**2 if width <= gram_width else 0
    factors = gram * (_MATRIX_COPIES + 2 * candidates * (outputs if options.l1_ratio else 1))
    levels = len(layout.keys)
    state = needs.state + gram + _LEVEL_IN_A_STATE * levels
    solving = vectors * vector + factors + _LEVEL_IN_THE_MODEL * levels
    needs = replace(needs, state=state, solver=solving)
    if options.penalty.is_zero or options.l1_ratio or candidates > 1 or gram:
        return FitPlan(optimiser.name, needs, gram_width, candidates_take_turns=take_turns)
    return replace(_with_head(optimiser.name, options, layout, needs, budget), candidates_take_turns=take_turns)


def _with_head(solver: str, options: FitOptions, layout: Layout, needs: Needs, budget: Budget) -> FitPlan:
    """Plan for a two-level Hessian, which shrinks to half of the memory that is left."""
    has_knots = options.penalty.is_per_term and any(term.needs_own_penalty for term in layout.terms)
    room = (budget.memory - needs.total(1)) // (2 * 8 * (needs.copies(1) + _MATRIX_COPIES))
    cells = max(min(MAX_HEAD_CELLS if has_knots else MAX_HEAD_CELLS_FOR_LEVELS, room), _LEAST_HEAD_CELLS)
    size = 8 * min(cells, layout.width**2 * len(layout.classes))
    needs = replace(needs, state=needs.state + size, solver=needs.solver + _MATRIX_COPIES * size)
    return FitPlan(solver, needs, head_cells=cells)


def _with_matrices(
    solver: str, layout: Layout, matrices: int, outputs: int, needs: Needs, budget: Budget, insist: bool
) -> FitPlan:
    """Plan for a state of so many matrices as wide as the layout, and a solve on one `outputs` times as wide."""
    width, limit = layout.width, (MAX_MATRIX_SIDE if insist else AUTO_SIDE) // outputs
    if insist:
        check_side(layout, limit)
    solving = _MATRIX_COPIES * outputs**2
    room = max(budget.memory - needs.total(1), 0) / (8 * (matrices * needs.copies(1) + solving))
    needs = replace(needs, state=needs.state + 8 * matrices * width**2, solver=needs.solver + 8 * solving * width**2)
    return FitPlan(solver, needs, min(limit, math.isqrt(int(room))))
