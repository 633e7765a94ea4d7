"""Fingerprints, by which a resumed run recognises its data."""

import hashlib
from collections.abc import Iterable

import pyarrow as pa

from streamlin.sources.base import Source

_BATCH_CELLS = 1 << 20


def digest_of(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def digest_of_batches(batches: Iterable[pa.RecordBatch]) -> str:
    digest = hashlib.sha256()
    for batch in batches:
        digest.update(repr((batch.schema.names, batch.schema.types)).encode())
        digest.update(batch.serialize())
        # A serialised batch holds a dictionary's codes, but not what they stand for.
        for column in batch.columns:
            if pa.types.is_dictionary(column.type):
                digest.update(pa.RecordBatch.from_arrays([column.dictionary], names=[""]).serialize())
    return digest.hexdigest()


def digest_of_content(source: Source) -> str:
    names = source.schema.names
    rows = max(256, _BATCH_CELLS // max(len(names), 16))
    return digest_of_batches(batch for split in source.splits for batch in split.read(names, rows))
