"""What a Trainer needs to go a row at a time: learning a dict quickly, and a model to score with meanwhile."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from streamlin.design.layout import TooManyLevels
from streamlin.encoding.row_values import RowValues, Unsure, is_one_row
from streamlin.encoding.tally import Tally
from streamlin.encoding.training_row import training_block
from streamlin.kernels.online import WEIGHT
from streamlin.learners.late_columns import is_wanted
from streamlin.learners.online.state import Online
from streamlin.learners.sampling import extended
from streamlin.runners.base import one_blas_thread
from streamlin.states.fading import with_blocks
from streamlin.states.moments import TooWide

if TYPE_CHECKING:
    from streamlin.api.trainer import _Learnt

# Learning the held rows afresh for a prediction costs little up to so many rows and features.
_FEW_ROWS, _FEW_FEATURES = 1000, 1 << 14
_ONE_ROW = Tally(1)
_LEAST_SHARE = 1e-11
# The column that the weights given beside a batch become.
SAMPLE_WEIGHT = "sample_weight"


def listed_if_single(data: Any, given: Any) -> Any:
    """Beside one dict, a label or a weight needs no list around it. Text that names a column is no label."""
    if not (np.isscalar(given) and is_one_row(data)) or (isinstance(given, str) and given in data):
        return given
    return [given]


def after_row(learnt: _Learnt, data: Any, y: Any, sample_weight: Any) -> tuple[_Learnt, np.ndarray | None] | None:
    """Learn one dict, and give the positions of its tail too. None means that it must go as a batch."""
    design, state = learnt.design, learnt.state
    if not (design and state and is_one_row(data)) or learnt.held is not None:
        return None
    if isinstance(state, Online) and state.room == float("inf"):  # A batch finds the memory budget.
        return None
    try:
        values = RowValues(data, design, learnt.late)
        _check_columns(learnt, values)
        block = training_block(values, design, state.layout, y, sample_weight)
        with one_blas_thread():
            if isinstance(state, Online):
                state.update([block])
            else:
                state = with_blocks(state, [block], learnt.options.half_life)
    except (Unsure, TooManyLevels, TooWide):
        return None
    tally, sample = learnt.tally.merge(_ONE_ROW), extended(learnt.sample, block)
    # A row of next to no weight does not tell which keys count as always on.
    counts = isinstance(state, Online) and state.chain and block.weight > _LEAST_SHARE * state.chain.counters[WEIGHT]
    return replace(learnt, state=state, tally=tally, sample=sample), block.tail.positions if counts else None


def _check_columns(learnt: _Learnt, values: RowValues) -> None:
    """Raise `Unsure` if the row may add a column, or settle the kind of one."""
    assert learnt.design
    kinds = learnt.design.kinds()
    for name in values.found.keys() - kinds.keys():
        if name == SAMPLE_WEIGHT or (name not in learnt.left_out and is_wanted(name, learnt.options)):
            raise Unsure
    for name in learnt.blank:
        # A null makes a blank column one of numbers.
        if values[name] is not None or (name in values.found and kinds[name] != "number"):
            raise Unsure


def is_slow_to_settle(learnt: _Learnt) -> bool:
    """Say whether an online learner holds rows back, and learning them for each prediction would cost too much."""
    state = learnt.state
    if not isinstance(state, Online) or not (learnt.held or state.held):
        return False
    return learnt.held is not None or learnt.tally.used > _FEW_ROWS or state.layout.width > _FEW_FEATURES
