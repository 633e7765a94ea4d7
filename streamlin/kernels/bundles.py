"""Products with a bundled tail. `cells` has a row for each bundle, which holds the cell of each row of data."""

from typing import Any

import numpy as np
from numpy import ndarray

from streamlin.kernels.jit import f8, i4, i8, inline, kernel, reads, u2, writes
from streamlin.kernels.simd import LANES, gather, load, splat, store
from streamlin.kernels.simd_math import add, multiply
from streamlin.kernels.sparse import entries_of, position_at, within
from streamlin.kernels.tiles import COLUMNS, STRIDE, TILE_ROWS, load_tile

_CELLS = reads(u2, 2)
MEMBERS_AT_ONCE = 4


@kernel(reads(u2), reads(i4), writes(i4, 2), writes(u2), writes(i8))
def split_cells(cells: ndarray, codes: ndarray, table: ndarray, out: ndarray, first_rows: ndarray) -> int:
    """Number the pairs of a cell and a code as they come, and return their count, or 0 if `first_rows` runs out.

    `table` holds −1 for each cell and code, and its last column is for the code −1.
    """
    count = 0
    for row in range(len(codes)):
        pair = cells[row], within(codes[row], table.shape[1])
        if table[pair] < 0:
            if count == len(first_rows):
                return 0
            table[pair], first_rows[count] = count, row
            count += 1
        out[row] = table[pair]
    return count


@kernel(_CELLS, reads(i4, 2), reads(i8), writes(i8), writes(i4))
def expand(cells: ndarray, members: ndarray, counts: ndarray, starts: ndarray, positions: ndarray) -> None:
    """List each row's positions. `members` has those of each cell, padded, and `counts` how many they are.

    A cell's whole line is copied, so that no branch depends on it, and `positions` has room for one more line.
    """
    entry = np.uint64(0)
    for row in range(cells.shape[1]):
        for bundle in range(len(cells)):
            cell = cells[bundle, row]
            for first in range(np.uint64(0), np.uint64(members.shape[1]), np.uint64(MEMBERS_AT_ONCE)):
                for member in range(np.uint64(MEMBERS_AT_ONCE)):
                    positions[entry + first + member] = members[cell, first + member]
            entry += np.uint64(counts[cell])
        starts[row + 1] = entry


@inline
def _label_at(labels: ndarray, row: int) -> Any:
    return position_at(labels, row) if len(labels) else np.uint64(0)


@kernel(_CELLS, reads(i4), reads(f8, 2), writes(f8))
def add_cell_values(cells: ndarray, labels: ndarray, table: ndarray, out: ndarray) -> None:
    """out += the table's value for each of a row's cells, in the column of its label or else the first."""
    for bundle in range(len(cells)):
        for row in range(cells.shape[1]):
            out[row] += table[cells[bundle, row], _label_at(labels, row)]


@kernel(_CELLS, reads(i4), reads(f8), writes(f8, 2))
def add_cell_sums(cells: ndarray, labels: ndarray, weights: ndarray, out: ndarray) -> None:
    """Add each row's weight to its cells, in the column of its label or else the first.

    Sorted rows add to one cell again and again, so the bundles take turns and none waits for its own last sum.
    """
    for row in range(cells.shape[1]):
        label, weight = _label_at(labels, row), weights[row]
        for bundle in range(len(cells)):
            out[cells[bundle, row], label] += weight


@kernel(_CELLS, COLUMNS, reads(f8), reads(f8), writes(f8), writes(f8, 2), writes(f8, 2))
def add_cell_products(
    cells: ndarray, columns: ndarray, centre: ndarray, weights: ndarray, tile: ndarray, out: ndarray, pairs: ndarray
) -> None:
    """out += each cell's weighted sum of (X, 1), as `sparse.add_dense_products` has it.

    `pairs` gets the weight of the rows that a cell shares with each cell of an earlier bundle.
    """
    (bundles, length), width = cells.shape, out.shape[1]
    for start in range(0, length, TILE_ROWS):
        rows = min(TILE_ROWS, length - start)
        load_tile(columns, centre, start, rows, tile)
        for row in range(0, TILE_ROWS, LANES):
            store(tile, STRIDE * len(columns) + row, splat(1.0))
        own, factors = cells[:, start : start + rows], weights[start : start + rows]
        for first in range(0, width, LANES):
            for row in range(rows):
                dense = multiply(gather(tile, STRIDE * first + row, STRIDE), splat(factors[row]))
                for bundle in range(bundles):
                    at = own[bundle, row] * width + first
                    store(out, at, add(dense, load(out, at)))
        for bundle in range(1, bundles):
            for earlier in range(bundle):
                ours, theirs = cells[bundle, start : start + rows], cells[earlier, start : start + rows]
                for row in range(rows):
                    pairs[ours[row], theirs[row]] += factors[row]


@kernel(reads(f8, 2), reads(i8), reads(i8), reads(i8), reads(i4), writes(f8, 2), writes(f8, 2))
def add_pairs(
    pairs: ndarray, bounds: ndarray, starts: ndarray, levels: ndarray, places: ndarray, by_level: ndarray, half: ndarray
) -> None:
    """Add the weight of each pair of cells to the pairs of their features, one side at a time.

    The cells of a bundle lie between two `bounds`. `starts` and `levels` list each cell's features, by their index
    in `places`. The columns of `pairs` and `by_level` fill whole vectors.
    """
    width = pairs.shape[1]
    for bundle in range(1, len(bounds) - 1):
        for cell in range(bounds[bundle], bounds[bundle + 1]):
            for entry in entries_of(starts, cell):
                for other in range(0, bounds[bundle], LANES):
                    at = levels[entry] * width + other
                    store(by_level, at, add(load(pairs, cell * width + other), load(by_level, at)))
    for level in range(len(places)):
        line = half[places[level]]
        for other in range(bounds[-2]):
            if by_level[level, other] != 0:
                for entry in entries_of(starts, other):
                    line[position_at(places, levels[entry])] += by_level[level, other]
