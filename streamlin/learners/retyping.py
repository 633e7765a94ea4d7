"""A column that has been null in every row so far can still turn out to be of any kind.

It has left nothing in a state but its missing indicator, so changing its kind is exact. A column that has been
absent so far is one of these, once it is given that indicator.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamlin.blocks.block import Block
from streamlin.blocks.tail import Tail
from streamlin.design.layout import Group, Layout
from streamlin.kernels import online
from streamlin.learners.online.scaling import is_centred
from streamlin.learners.online.state import Online
from streamlin.states.moments import Moments
from streamlin.terms.base import MISSING, Term
from streamlin.terms.category import Category
from streamlin.terms.primitives import Column


def has_values(block: Block, name: str) -> bool:
    position = block.layout.groups.get((name, MISSING), Group()).get(None)
    return position is None or int(np.count_nonzero(block.tail.expanded().positions == position)) < len(block)


def with_blank_columns(state: Moments | Online, names: Sequence[str]) -> Moments | Online:
    """Add columns, as categories, that were null in all the rows so far. The state that is given is used up."""
    old = state.layout
    keyed = old.extended([(name, MISSING, None) for name in names])
    layout = replace(keyed, terms=(*old.terms, *(Category(Column(name, "category")) for name in names)))
    indicators = np.arange(old.width, layout.width, dtype=np.int32)
    if isinstance(state, Moments):
        # An indicator that was always on has the sums of the constant.
        sources = np.concatenate([np.arange(old.width), np.zeros(len(names), np.intp)])
        return state.rearranged(layout, sources, state.centre, state.present)
    state.widen(keyed)
    if state.chain is not None:
        # The steps that the indicators would have shared with the intercept are past, so they start from 0.
        for field in (online.SUM, online.SQUARES):
            state.chain.table[indicators, field] = state.chain.counters[online.WEIGHT]
    held = state.held
    if held is not None:
        always = Tail(np.arange(len(held) + 1, dtype=np.int64) * len(names), np.tile(indicators, len(held)))
        held = replace(held, layout=layout, tail=held.tail.expanded().beside(always))
    return replace(state, layout=layout, held=held)


class _LayoutChange:
    """Carries arrays over to a layout that has the same columns, in the same order, as other kinds."""

    def __init__(self, old: Layout, terms: tuple[Term, ...]) -> None:
        self.layout = new = replace(old, terms=terms)
        # For each new coordinate, the old one; -1 where there is none.
        self.sources = np.full(new.width, -1)
        self.sources[0] = 0
        for before, after in zip(old.terms, terms, strict=True):
            if before == after and after.name in new.dense_starts:
                span = np.arange(after.dense_width)
                self.sources[new.dense_starts[after.name] + span] = old.dense_starts[after.name] + span
        self.sources[new.buckets_start :] = np.arange(old.buckets_start, old.width)
        self.kept = np.flatnonzero(self.sources >= 0)
        self.dense_sources = self.sources[1 : new.buckets_start] - 1
        self._old_width = old.width

    def coordinates(self, array: np.ndarray) -> np.ndarray:
        moved = np.zeros((self.layout.width, *array.shape[1:]))
        moved[self.kept] = array[self.sources[self.kept]]
        return moved

    def dense(self, array: np.ndarray, fill: np.ndarray | float = 0.0) -> np.ndarray:
        moved = np.full(self.layout.dense, fill, array.dtype)
        moved[self.dense_sources >= 0] = array[self.dense_sources[self.dense_sources >= 0]]
        return moved

    def block(self, block: Block) -> Block:
        places, blank = np.zeros(self._old_width, np.intp), np.full(len(block), np.nan, np.float32)
        places[self.sources[self.kept]] = self.kept
        columns = [block.columns[source] if source >= 0 else blank for source in self.dense_sources]
        return replace(block, layout=self.layout, columns=columns, tail=block.tail.moved(0, places))


def retyped(state: Moments | Online, terms: tuple[Term, ...]) -> Moments | Online:
    """Return a state with these terms. It may share arrays, which learning changes, with the old one."""
    if terms == state.layout.terms:
        return state
    move = _LayoutChange(state.layout, terms)
    if isinstance(state, Moments):
        return state.rearranged(move.layout, move.sources, move.dense(state.centre), move.dense(state.present))
    if state.chain is None:
        return replace(state, layout=move.layout, held=state.held and move.block(state.held))
    (chain, scaling), centred = state.started, is_centred(move.layout, state.options)
    scaling = replace(
        scaling,
        centre=move.dense(scaling.centre, np.where(centred, np.nan, 0.0)),
        centred=centred,
        active=move.dense(scaling.active),
        spread=move.dense(scaling.spread),
        factor=move.dense(scaling.factor),
    )
    return replace(
        state, layout=move.layout, scaling=scaling, chain=replace(chain, table=move.coordinates(chain.table))
    )
