"""Hundreds of levels that keep arriving, which are looked up by Arrow rather than one by one."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from streamlin.design.design import Design
from streamlin.design.roles import assign_roles
from streamlin.encoding.encoder import Encoder, Piece
from streamlin.limits import MAX_LEVELS
from streamlin.options import FitOptions
from streamlin.read_options import ReadOptions
from streamlin.sources import SPARSE_TYPE, open_source
from streamlin.terms.primitives import Column
from tests.terms.building import terms_of

ROWS = 2000
CODED = pa.dictionary(pa.int16(), pa.string())


def batch_of(seed, kind):
    rng = np.random.default_rng(seed)
    words = pa.array([f"é{rank}" for rank in rng.zipf(1.2, ROWS + 3) % 1500], kind, mask=rng.random(ROWS + 3) < 0.1)
    if kind == CODED:  # with entries that no row uses
        spare = pa.array([f"unused {number}" for number in range(9)])
        words = pa.DictionaryArray.from_arrays(words.indices, pa.concat_arrays([words.dictionary, spare]))
    # The sparse range grows in the last batches, which moves every level's position.
    sparse = pa.array([[{"index": max(seed, 2), "value": 1.0}]] * ROWS, SPARSE_TYPE)
    return pa.record_batch({"word": words.slice(3), "f": sparse, "y": rng.integers(0, 2, ROWS)})


def words_in(block):
    layout, words = block.layout, ["nothing"] * len(block)
    rows = np.repeat(np.arange(len(block)), np.diff(block.tail.starts))
    for row, position in zip(rows, block.tail.positions, strict=True):
        if position >= layout.keys_start:
            assert words[row] == "nothing"
            words[row] = layout.keys[position - layout.keys_start][2]
    return words


@pytest.fixture
def encoder():
    columns = (Column("word", "category"), Column("f", "sparse"))
    return Encoder.for_training(Design(terms=terms_of(columns), target="y", labels_are="number"))


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), CODED])
def test_each_row_keeps_its_level_as_layouts_grow_apart_and_meet(encoder, kind):
    layout = encoder.layout
    for seed in range(0, 6, 2):
        batches = [batch_of(seed, kind), batch_of(seed + 1, kind)]
        blocks = [encoder.encode(Piece(batch, "test", 0, 0), layout)[0] for batch in batches]
        layout = blocks[0].layout.union(blocks[1].layout)
        for batch, block in zip(batches, blocks, strict=True):
            assert words_in(block) == words_in(block.within(layout)) == batch["word"].to_pylist()
    assert not any("unused" in str(level) for _, _, level in layout.keys)
    assert len(set(layout.keys)) == len(layout.keys) > 1000


def test_a_frozen_layout_counts_the_levels_that_it_lacks(encoder):
    first, second = batch_of(0, pa.string()), batch_of(1, pa.string())
    layout = encoder.encode(Piece(first, "test", 0, 0))[0].layout
    block, tally = replace(encoder, layout=layout, frozen=True).encode(Piece(second, "test", 0, 0))
    known = set(first["word"].to_pylist())
    expected = [word if word in known else "nothing" for word in second["word"].to_pylist()]
    assert words_in(block) == expected
    assert tally.unseen["word"] == expected.count("nothing") > 0


@pytest.mark.parametrize(("levels", "kind"), [(MAX_LEVELS, "category"), (MAX_LEVELS + 1, "hashed")])
def test_levels_that_pass_the_limit_early_in_large_data_are_counted_before_the_fit(levels, kind):
    # The first rows repeat their levels, so they alone foretell no more.
    codes = np.concatenate([np.arange(20_000) % 2000, np.arange(1 << 20) % levels])
    table = pa.table({"word": pa.array(codes).cast(pa.string()), "y": codes % 2})
    with open_source(table, None, read=ReadOptions()) as source:
        assert [term.kind for term in assign_roles(source, FitOptions()).design.terms] == [kind]
