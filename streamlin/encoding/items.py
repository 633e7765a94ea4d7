"""The words, tags or map keys of a batch's rows, as compressed rows of codes."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streamlin import arrays
from streamlin.encoding.expressions import Expressions, RowNumbers
from streamlin.encoding.levels import bucket_codes, category_codes
from streamlin.encoding.words import word_sets, word_weights, words_of
from streamlin.kernels import tokens
from streamlin.terms.primitives import LARGEST_NUMBER, Column, Items, Level


@dataclass(frozen=True, eq=False)
class CodedItems:
    column: Column
    starts: np.ndarray  # row i has the entries starts[i] to starts[i + 1]
    codes: np.ndarray  # int32; they count `known` and then `others`
    weights: np.ndarray | None  # None where all are 1
    known: pa.Array  # a vocabulary, which is the same in every batch
    others: pa.Array  # distinct, and each in some row

    def values(self, codes: np.ndarray) -> pa.Array:
        """Return what these codes stand for."""
        values = pa.concat_arrays([self.known, self.others]) if len(self.known) else self.others
        return values.take(arrays.to_arrow(codes))

    def levels(self, values: pa.Array) -> list[Level]:
        codes, levels = category_codes(values, self.column)
        return [levels[code] for code in codes.tolist()]

    def hashes(self, values: pa.Array, buckets: int) -> np.ndarray:
        return bucket_codes(values, self.column, buckets) if len(values) else np.zeros(0, np.int32)


def coded_items(items: Items, expressions: Expressions) -> CodedItems:
    column, array = items.column, arrays.plain(expressions.array_of(items.column.name))
    if items.vocabulary is not None:
        sets = word_sets(array, items.vocabulary)
        weights = word_weights(sets, items.vocabulary)
        return CodedItems(column, sets.starts, sets.codes, weights, words_of(items.vocabulary), sets.others)
    nothing = pa.nulls(0, pa.large_string())
    starts, elements = flattened(array)
    if elements.null_count == len(elements):
        return CodedItems(column, np.zeros_like(starts), np.zeros(0, np.int32), None, nothing, nothing)
    if column.kind == "map":
        starts, keys, weights = _with_numbers(starts, elements, column, expressions.rows)
        coded = arrays.plain(keys).dictionary_encode()
        return CodedItems(column, starts, arrays.codes_in(coded.indices), weights, nothing, coded.dictionary)
    coded = _without_nan(arrays.plain(elements)).dictionary_encode()
    codes = arrays.codes_in(coded.indices).copy()
    tokens.count_repeats(starts, codes, np.full(len(coded.dictionary), -1, np.int64), np.empty_like(codes))
    return CodedItems(column, starts, codes[: starts[-1]], None, nothing, coded.dictionary)


def flattened(array: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Return where each row of lists or maps starts among their elements, and those. A null has none."""
    starts = np.zeros(len(array) + 1, np.int64)
    if array.null_count == len(array):
        return starts, pa.nulls(0)
    if pa.types.is_map(array.type):
        array = array.view(pa.list_(array.type.field(0)))
    lengths = arrays.raw(array.value_lengths())
    missing = arrays.nulls(array)
    np.cumsum(lengths if missing is None else np.where(missing, 0, lengths), out=starts[1:])
    return starts, array.flatten()


def _without_nan(elements: pa.Array) -> pa.Array:
    """pandas turns ids into floats where a list has a null, and the null into NaN."""
    if not pa.types.is_floating(elements.type):
        return elements
    values = arrays.floats(elements)
    return pa.array(values, mask=np.isnan(values))


def _with_numbers(
    starts: np.ndarray, entries: pa.Array, column: Column, rows: RowNumbers
) -> tuple[np.ndarray, pa.Array, np.ndarray]:
    """Return the entries of maps that have a number. A key with a null or NaN counts as absent."""
    keys, numbers = entries.flatten()
    values = arrays.floats(numbers).astype(np.float64)
    if (wild := np.abs(values) > LARGEST_NUMBER).any():
        row = np.searchsorted(starts, wild.argmax(), "right") - 1
        raise rows.error(column.name, row, f"the numbers of a map must be finite, and one is {values[wild.argmax()]}.")
    kept = ~np.isnan(values)
    if kept.all():
        return starts, keys, values
    return np.concatenate([[0], np.cumsum(kept)])[starts], arrays.take(keys, np.flatnonzero(kept)), values[kept]
