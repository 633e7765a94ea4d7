"""A term that has outgrown the limit of levels goes over to hashing, and keeps what it has learnt.

A bucket is the sum of the levels that fall in it, so moments carry over exactly. Steps do where no levels collide.
"""

from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pyarrow as pa

from streamlin import arrays
from streamlin.design.design import Design
from streamlin.design.hashing import hash_bits_for, with_hashed
from streamlin.design.layout import Layout, TooManyLevels
from streamlin.encoding.factors import LEVEL_HASHES, mixed_hashes
from streamlin.encoding.levels import bucket_codes, hash_seed
from streamlin.kernels import online
from streamlin.kernels.tiles import aligned_zeros
from streamlin.learners.online.state import Online
from streamlin.options import FitOptions
from streamlin.states.moments import Moments, TooWide, check_side
from streamlin.terms.base import MISSING, Term
from streamlin.terms.levels import level_text
from streamlin.terms.primitives import Bag, Buckets, Cells, Column, Factor, Items, Level, Levels, Pooled


def crowded_names(error: TooManyLevels | TooWide) -> Sequence[str]:
    """Return the terms whose hashing could avoid the error. A matrix runs out of room before the limit of levels."""
    return error.columns if isinstance(error, TooManyLevels) else error.large_categories


def hashing(design: Design, names: Collection[str], options: FitOptions) -> Design:
    """Buckets that are in use keep their number, since nothing tells which levels are in them."""
    terms = with_hashed(design.terms, names)
    return replace(design, terms=terms, hash_bits=design.hash_bits or hash_bits_for(terms, options))


def rehashed(state: Moments | Online, design: Design) -> Moments | Online:
    """Return the state in a design that may hash more of its terms. The one that is given does not change."""
    if design.terms == state.layout.terms:
        return state
    layout, places = moves(state.layout, design)
    return _moved_moments(state, layout, places) if isinstance(state, Moments) else _moved_steps(state, layout, places)


def moves(old: Layout, design: Design) -> tuple[Layout, np.ndarray]:
    """Return the new layout, and the position in it of each old feature."""
    changed = {term.name: term for term in design.terms if term != old.terms_by_name[term.name]}
    named = {(name, level) for name, term in changed.items() for level in term.first_levels}
    stays = [name not in changed or part == MISSING or (name, level) in named for name, part, level in old.keys]
    keys = tuple(key for key, kept in zip(old.keys, stays, strict=True) if kept)
    new = replace(old, terms=design.terms, buckets=1 << design.hash_bits, keys=keys)
    places = np.arange(old.width)
    for name, before in old.bucket_ranges.items():
        # A term's share may have been halved, which drops the top bit of its hashes.
        after = new.bucket_ranges[name]
        places[before.start : before.stop] = after.start + np.arange(len(before)) % len(after)
    places[old.sparse_start : old.keys_start] += new.buckets - old.buckets
    places[old.keys_start + np.flatnonzero(stays)] = np.arange(new.keys_start, new.width)
    for (name, _), group in old.groups.items():
        if levels := [level for level, position in group.items() if not stays[position - old.keys_start]]:
            buckets = new.bucket_ranges[name]
            places[[group[level] for level in levels]] = buckets.start + _hashes(changed[name], levels) % len(buckets)
    return new, places


def _hashes(term: Term, levels: Sequence[Level]) -> np.ndarray:
    """Return the hash that the encoder gives a row of each of these levels."""
    (factor,) = (each.factor for each in term.primitives if isinstance(each, Buckets | Bag))
    if not isinstance(factor, Cells):
        return _numbers(factor, levels).astype(np.int64)
    hashes = np.full(len(levels), hash_seed(term.name), np.uint32)
    for each, own in zip(factor.factors, zip(*levels, strict=True), strict=True):
        hashes = mixed_hashes(hashes ^ _numbers(each, own))
    return hashes.astype(np.int64)


def _numbers(factor: Factor, levels: Sequence[Level]) -> np.ndarray:
    if isinstance(factor, Levels | Items):
        texts: pa.Array = arrays.levels_to_arrow(tuple(map(level_text, levels)))
        return bucket_codes(texts, Column(factor.column.name, "category"), LEVEL_HASHES).view(np.uint32)
    if isinstance(factor, Pooled):
        places = {level: place for place, level in enumerate(factor.kept)}
        levels = [places.get(level, len(places)) for level in levels]
    return np.array(levels, np.int64).astype(np.uint32)


def _moved_moments(moments: Moments, layout: Layout, places: np.ndarray) -> Moments:
    from scipy.sparse import csr_array

    check_side(layout, moments.side_limit)
    adding = csr_array((np.ones(len(places)), (places, np.arange(len(places)))), (layout.width, len(places)))
    return replace(
        moments,
        layout=layout,
        half=np.ascontiguousarray(adding @ (adding @ moments.half).T),
        class_sums=adding @ moments.class_sums,
        target=moments.target and replace(moments.target, products=adding @ moments.target.products),
    )


def _moved_steps(state: Online, layout: Layout, places: np.ndarray) -> Online:
    if state.chain is None:
        held = state.held and replace(state.held, layout=layout, tail=state.held.tail.moved(0, places))
        return replace(state, layout=layout, held=held)
    old = state.chain
    chain = deepcopy(old, {id(old.table): aligned_zeros(layout.width, old.table.shape[1])})
    seen = old.seen()
    # A bucket takes the steps of its commonest level, which is written last, and the sums of them all.
    seen = seen[np.argsort(old.table[seen, online.SQUARES], kind="stable")]
    chain.table[places[seen]] = old.table[seen]
    for field in (online.SUM, online.SQUARES):
        chain.table[:, field] = np.bincount(places, old.table[: len(places), field], layout.width)
    return replace(state, layout=layout, chain=chain, scaling=deepcopy(state.scaling))
