"""What a Trainer needs to go a row at a time: learning a dict quickly, and a model to score with meanwhile."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from streamlin.api.incremental.learnt import Learnt
from streamlin.blocks.block import Block
from streamlin.design.layout import TooManyLevels
from streamlin.encoding.row_values import RowValues, Unsure, is_one_row
from streamlin.encoding.training_row import training_block
from streamlin.kernels.online import WEIGHT
from streamlin.learners.late_columns import is_wanted
from streamlin.learners.online.state import Online
from streamlin.learners.sampling import extended
from streamlin.runners.base import one_blas_thread
from streamlin.states.fading import with_blocks
from streamlin.states.moments import TooWide

# Learning the held rows afresh for a prediction costs little up to so many rows and features.
_FEW_ROWS, _FEW_FEATURES = 1000, 1 << 14
_LEAST_SHARE = 1e-11
# The column that the weights given beside a batch become.
SAMPLE_WEIGHT = "sample_weight"


def listed_if_single(data: Any, given: Any) -> Any:
    """Beside one dict, a label or a weight needs no list around it. Text that names a column is no label."""
    if not (np.isscalar(given) and is_one_row(data)) or (isinstance(given, str) and given in data):
        return given
    return [given]


def row_block(learnt: Learnt, data: Any, y: Any, sample_weight: Any) -> Block | None:
    """Encode one dict to be learnt. None means that the data must go as a batch."""
    design, state = learnt.design, learnt.state
    if not (design and state and is_one_row(data)) or learnt.held is not None:
        return None
    if isinstance(state, Online) and state.room == float("inf"):  # A batch finds the memory budget.
        return None
    try:
        values = RowValues(data, design, learnt.late)
        _check_columns(learnt, values)
        return training_block(values, design, state.layout, y, sample_weight)
    except Unsure:
        return None


def after_row(learnt: Learnt, block: Block) -> Learnt | None:
    """None means that the row must go as a batch, which hashes a term that has grown too wide."""
    state = learnt.state
    assert state
    try:
        if isinstance(state, Online):
            # Only the scaling calls BLAS, and setting its limit costs as much as a step.
            with one_blas_thread() if state.starts_within(1) else nullcontext():
                state.update([block])
        else:
            with one_blas_thread():
                state = with_blocks(state, [block], learnt.options.half_life)
    except (TooManyLevels, TooWide):
        return None
    tally = replace(learnt.tally, used=learnt.tally.used + 1)
    return replace(learnt, state=state, tally=tally, sample=extended(learnt.sample, block), ahead=None)


def latest_positions(state: Online, block: Block | None) -> np.ndarray | None:
    """Return the tail of the last row, unless it weighs too little to tell which keys count as always on."""
    if block is None or block.weight <= _LEAST_SHARE * state.started[0].counters[WEIGHT]:
        return None
    return block.within(state.layout).tail.expanded().positions


def _check_columns(learnt: Learnt, values: RowValues) -> None:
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


def is_slow_to_settle(learnt: Learnt) -> bool:
    """Say whether an online learner holds rows back, and learning them for each prediction would cost too much."""
    state = learnt.state
    if not isinstance(state, Online) or not (learnt.held or state.held):
        return False
    return learnt.held is not None or learnt.tally.used > _FEW_ROWS or state.layout.width > _FEW_FEATURES
