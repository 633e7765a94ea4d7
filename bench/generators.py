"""Seeded streams of synthetic rows. A shorter stream is a prefix of a longer one."""

from collections.abc import Callable, Iterable, Iterator
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

LABEL, TEXT, CUSTOMER = "label", "text", "customer"
VOCABULARY = 100_000
CHUNK_ROWS = 65_536
COUNT_COLUMNS = 13
LEVEL_COUNTS = np.geomspace(10, 5_000_000, 26).round().astype(int)
ZIPF_EXPONENT = 1.05
POSITIVE_SHARE = 0.25
FIRST_DAY = 20_089  # 2025-01-01, in days since 1970

Rows = Iterator[pa.Table]


def _stream(draw: Callable[[np.random.Generator], pa.Table], rows: int, seed: int) -> Rows:
    for chunk in count():
        if chunk * CHUNK_ROWS >= rows:
            return
        yield draw(np.random.default_rng([seed, chunk + 1])).slice(0, rows - chunk * CHUNK_ROWS)


def regroup(tables: Iterable[pa.Table], size: int) -> Rows:
    """The same rows in tables of exactly `size`, but for the last."""
    held = None
    for table in tables:
        held = table if held is None else pa.concat_tables([held, table])
        while len(held) >= size:
            yield held.slice(0, size)
            held = held.slice(size)
    if held is not None and len(held):
        yield held


def dense(rows: int, columns: int, classes: int) -> Rows:
    """Correlated float32 columns (condition about 1,000) with scales from 0.01 to 1,000, and offsets.

    Labels are drawn from a softmax, so logistic regression is the true model.
    """
    rng = np.random.default_rng(columns)
    rotation = np.linalg.qr(rng.normal(size=(columns, columns)))[0]
    mixing = rotation * np.geomspace(1, 1000**-0.5, columns)
    scales = rng.permutation(np.geomspace(0.01, 1000, columns))
    mixing *= (scales / np.linalg.norm(mixing, axis=1))[:, None]
    offsets = (scales * rng.uniform(-5, 5, columns))[:, None]
    # Orthogonal class directions of this length give a Bayes accuracy of 79% for two classes.
    directions = 1.6 * np.linalg.qr(rng.normal(size=(columns, classes)))[0].T
    intercepts = rng.normal(scale=0.3, size=(classes, 1))
    mixing, offsets, directions = (a.astype(np.float32) for a in (mixing, offsets, directions))

    def draw(rng: np.random.Generator) -> pa.Table:
        latent = rng.standard_normal((columns, CHUNK_ROWS), dtype=np.float32)
        labels = (directions @ latent + intercepts + rng.gumbel(size=(classes, CHUNK_ROWS))).argmax(axis=0)
        features = {f"x{j}": column for j, column in enumerate(mixing @ latent + offsets)}
        return pa.table({**features, LABEL: labels.astype(np.int32)})

    return _stream(draw, rows, seed=columns)


def tall(rows: int) -> Rows:
    return dense(rows, columns=28, classes=2)


def wide(rows: int) -> Rows:
    return dense(rows, columns=256, classes=10)


def tall_by_label(rows: int) -> Rows:
    for label in (0, 1):
        for table in tall(rows):
            yield table.filter(pc.field(LABEL) == label)


def mixed(rows: int) -> Rows:
    """A table of orders in date order: integers with nulls, heavy tails, skewed strings with rare levels, a zoned time.

    The labels follow curves and a pair as well as straight lines. The year is spread over the rows, so a shorter
    stream is no prefix of a longer one.
    """
    rng = np.random.default_rng(0)
    level_counts = {"channel": 4, "plan": 12, "country": 60, "product": 150}
    effects = {name: rng.normal(scale=0.4, size=levels) for name, levels in level_counts.items()}
    names = {name: pa.array([f"{name}-{rank}" for rank in range(levels)]) for name, levels in level_counts.items()}
    shares = {name: np.arange(1, levels + 1) ** -2.0 for name, levels in level_counts.items()}
    chunks = count()

    def draw(rng: np.random.Generator) -> pa.Table:
        days = 365 * (next(chunks) * CHUNK_ROWS + np.arange(CHUNK_ROWS)) / rows
        age = rng.integers(18, 90, CHUNK_ROWS)
        visits = rng.negative_binomial(1, 0.15, CHUNK_ROWS)
        tenure = rng.integers(0, 120, CHUNK_ROWS)
        cents = rng.lognormal(8, 1.3, CHUNK_ROWS).astype(np.int64)
        refunds = np.where(rng.random(CHUNK_ROWS) < 0.05, rng.lognormal(6, 1.3, CHUNK_ROWS), 0).astype(np.int64)
        ranks = {name: rng.choice(len(share), CHUNK_ROWS, p=share / share.sum()) for name, share in shares.items()}
        no_age, no_tenure = rng.random((2, CHUNK_ROWS)) < [[0.08], [0.3]]
        score = (
            -1.5 + ((age - 50) / 30) ** 2 - 0.3 * np.log1p(visits) + 0.35 * (np.log1p(cents) - 8) + 0.8 * (refunds > 0)
        )
        score += np.where(no_tenure, 0.4, -tenure / 100) + 0.3 * np.cos(2 * np.pi * days / 365)
        score += sum(effects[name][rank] for name, rank in ranks.items()) + 0.6 * (ranks["channel"] == 1) * (age < 35)
        microseconds = ((FIRST_DAY + days) * 86_400).astype(np.int64) * 10**6
        return pa.table(
            {
                "placed": pa.array(microseconds, pa.timestamp("us", "Europe/Berlin")),
                "age": pa.array(age, mask=no_age),
                "visits": visits,
                "tenure": pa.array(tenure, mask=no_tenure),
                "cents": cents,
                "refunds": refunds,
                **{name: names[name].take(rank) for name, rank in ranks.items()},
                LABEL: (score + rng.logistic(size=CHUNK_ROWS) > 0).astype(np.int32),
            }
        )

    return _stream(draw, rows, seed=3)


def _zipf_ranks(rng: np.random.Generator, levels: int, size: int = CHUNK_ROWS) -> np.ndarray:
    """Inverts the distribution function of a power law that ends at `levels`."""
    power = 1 - ZIPF_EXPONENT
    ranks = (1 + rng.random(size) * ((levels + 1) ** power - 1)) ** (1 / power)
    return np.minimum(ranks.astype(np.uint32), levels).astype(np.uint32) - 1


def _tokens(ranks: np.ndarray, column: int) -> pa.Array:
    """Eight hex digits a rank. Each step is one-to-one, so no two levels share a token."""
    mixed = (ranks + np.uint32((column + 1) << 24)) * np.uint32(0x9E3779B1)
    mixed = (mixed ^ (mixed >> 15)) * np.uint32(0x85EBCA6B)
    offsets = np.arange(len(ranks) + 1, dtype=np.int32) * 8
    digits = mixed.tobytes().hex().encode()
    return pa.StringArray.from_buffers(len(ranks), pa.py_buffer(offsets), pa.py_buffer(digits))


def clicks(rows: int, seed: int = 1) -> Rows:
    """An advertising log: skewed counts with nulls, and Zipf strings. Every seed has the same true model."""
    rng = np.random.default_rng(0)
    centres = rng.uniform(0.5, 4, (COUNT_COLUMNS, 1))
    spreads = rng.uniform(0.7, 1.6, (COUNT_COLUMNS, 1))
    null_shares = rng.uniform(0.01, 0.45, (COUNT_COLUMNS, 1))
    count_effects, null_effects = rng.normal(scale=0.25, size=(2, COUNT_COLUMNS))
    level_effects = [0.25 * rng.standard_normal(levels, dtype=np.float32) for levels in LEVEL_COUNTS]

    def features(rng: np.random.Generator) -> tuple[dict[str, pa.Array], np.ndarray]:
        counts = rng.lognormal(centres, spreads, (COUNT_COLUMNS, CHUNK_ROWS)).astype(np.int32)
        null = rng.random(counts.shape) < null_shares
        score = count_effects @ np.where(null, 0, np.log1p(counts) - centres) + null_effects @ null
        columns = {f"count{j}": pa.array(counts[j], mask=null[j]) for j in range(COUNT_COLUMNS)}
        for j, effects in enumerate(level_effects):
            ranks = _zipf_ranks(rng, len(effects))
            columns[f"token{j}"] = _tokens(ranks, j)
            score += effects[ranks]
        return columns, score + rng.logistic(size=CHUNK_ROWS)

    threshold = np.quantile(features(rng)[1], 1 - POSITIVE_SHARE)

    def draw(rng: np.random.Generator) -> pa.Table:
        columns, noisy_score = features(rng)
        return pa.table({**columns, LABEL: (noisy_score > threshold).astype(np.int32)})

    return _stream(draw, rows, seed)


def documents(rows: int, seed: int = 1) -> Rows:
    """Texts of about 20 words from a Zipf vocabulary, in which one word in five bears on the label."""
    rng = np.random.default_rng(0)
    letters = rng.integers(ord("a"), ord("z") + 1, (VOCABULARY, 10), dtype=np.uint8)
    letters[np.arange(10) >= rng.integers(3, 11, (VOCABULARY, 1))] = 0
    words = pa.array(letters.view("S10").ravel().tolist()).cast(pa.string())
    effects = rng.normal(size=VOCABULARY) * (rng.random(VOCABULARY) < 0.2)

    def draw(rng: np.random.Generator) -> pa.Table:
        ends = np.cumsum(np.r_[0, 3 + rng.negative_binomial(3, 0.15, CHUNK_ROWS)])
        ranks = _zipf_ranks(rng, VOCABULARY, ends[-1])
        text = pc.binary_join(pa.ListArray.from_arrays(ends, words.take(ranks)), " ")
        score = np.add.reduceat(effects[ranks], ends[:-1])
        noisy_score = score - score.mean() + rng.logistic(size=CHUNK_ROWS)
        return pa.table({TEXT: text, LABEL: (noisy_score > 0).astype(np.int32)})

    return _stream(draw, rows, seed)


def with_customers(generate: Callable[[int], Rows], rows: int) -> Rows:
    """Adds a first column that puts the rows in groups of about 100, each scattered over the whole table."""
    rng = np.random.default_rng(0)
    for table in generate(rows):
        yield table.add_column(0, CUSTOMER, pa.array(rng.integers(rows // 100, size=len(table))))
