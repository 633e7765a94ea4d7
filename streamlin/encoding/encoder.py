"""An Arrow batch to a block: choose the rows, then encode their labels, weights and features."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from streamlin import arrays
from streamlin.blocks.block import Block, unit_weights
from streamlin.design.design import Design, column_of
from streamlin.design.layout import Layout
from streamlin.design.row_columns import check_offset_fits
from streamlin.design.truth import rule_codes, rule_holds
from streamlin.design.undecodable import naming_undecodable
from streamlin.encoding.assembly import Assembly, missing_rows
from streamlin.encoding.conditions import uniform
from streamlin.encoding.expressions import Expressions, RowNumbers, check_finite
from streamlin.encoding.groups import group_keys
from streamlin.encoding.missing_numbers import without_missing_numbers
from streamlin.encoding.tally import Tally
from streamlin.errors import DataError
from streamlin.rules import Rule
from streamlin.sources import BAD_ROWS, Kind
from streamlin.terms.expression import expression_text
from streamlin.terms.levels import as_level, level_order
from streamlin.terms.primitives import Level, columns_in
from streamlin.wording import listed

_BATCH_CELLS = 1 << 21
_BATCH_ROWS = (256, 65_536)


class Piece(NamedTuple):
    """A batch, and where it lies."""

    batch: pa.RecordBatch
    origin: str
    part: int
    first_row: int


def bad_rows_in(batch: pa.RecordBatch) -> int:
    """How many rows --skip-bad-rows left out around those of a batch that was read with the column BAD_ROWS."""
    return int(arrays.raw(batch[BAD_ROWS]).sum())


def batch_rows_for(layout: Layout) -> int:
    """A power of two that keeps a batch, and its scores, to a few megabytes."""
    cells = max(sum(layout.cost), 4 * len(layout.classes), 1)
    return 1 << min(max(_BATCH_CELLS // cells, _BATCH_ROWS[0]), _BATCH_ROWS[1]).bit_length() - 1


@dataclass(frozen=True, kw_only=True, eq=False)
class Encoder:
    """Holds no state, so the same piece always gives the same block, on any thread or worker."""

    design: Design
    layout: Layout  # what is known already
    batch_rows: int
    # Which labelled rows to keep. "score" keeps every row and reads no labels.
    subset: Literal["train", "holdout", "all", "score"] = "train"
    frozen: bool = False  # new levels are counted, not added; new classes are refused
    admits_classes: bool = False  # even when frozen
    class_weights: Mapping[Level, float] | None = None
    folds: int = 0
    rule_classes: tuple[Level, Level] = (False, True)
    source_names: Mapping[str, str] = field(default_factory=dict)  # where they differ from the design's
    sparse_shift: int = 0
    carried: tuple[str, ...] = ()  # further columns to read, which the caller takes from the batch
    finds_missing_numbers: bool = False  # those of --na, where a text reader has not made them null already
    bundles: bool = False  # A tail may be bundled, which suits products and not steps.
    with_groups: bool = True  # Without them, the column of --group is read only for a holdout or for folds.
    # It is shown each block of training rows, with the part that they lie in and their numbers there.
    observer: Callable[[Block, int, range | np.ndarray], None] | None = None

    @classmethod
    def for_training(cls, design: Design) -> "Encoder":
        layout = design.empty_layout()
        return cls(design=design, layout=layout, batch_rows=batch_rows_for(layout))

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        """The design's columns that this subset needs, and how they are read."""
        if self.subset == "score":
            return self.design.scoring_kinds()
        return (self.design if self._reads_groups else replace(self.design, group=None)).kinds()

    @property
    def _reads_groups(self) -> bool:
        is_wanted = self.with_groups or self.folds > 0 or self.design.holdout is not None
        return is_wanted and self.subset in ("train", "holdout")

    @cached_property
    def _names(self) -> list[str]:
        """The features, in the layout's order, and then whatever else training reads."""
        return list(dict.fromkeys([*(column.name for column in self.layout.columns), *self.kinds]))

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self._names)}

    @cached_property
    def inputs(self) -> list[str]:
        """The columns to read."""
        counts = [BAD_ROWS] if self.design.reading.skip_bad_rows else []
        return list(dict.fromkeys([*(self.source_names.get(n, n) for n in self._names), *self.carried, *counts]))

    @cached_property
    def categories(self) -> frozenset[str]:
        """The inputs that matter only as levels, and so may come as dictionaries."""
        names = [column.name for column in self.layout.columns if column.kind == "category"]
        if isinstance(target := self.design.target, str) and self.kinds.get(target) == "text":
            names.append(target)
        return frozenset(self.source_names.get(name, name) for name in names) - set(self.carried)

    def encode(self, piece: Piece, layout: Layout | None = None) -> tuple[Block | None, Tally]:
        """The block, if any row is kept. Passing the last block's layout saves finding its levels again."""
        with naming_undecodable(piece.origin, piece.batch):
            batch, rows = self._matching(self._without_missing_numbers(piece))
            block, tally = self._encode(batch, rows, piece.part, layout or self.layout)
        if batch.num_rows < piece.batch.num_rows:
            tally = replace(tally, filtered=piece.batch.num_rows - batch.num_rows)
        if self.design.reading.skip_bad_rows:
            tally = replace(tally, bad_rows=bad_rows_in(piece.batch))
        return block, tally

    def _without_missing_numbers(self, piece: Piece) -> Piece:
        if not self.finds_missing_numbers:
            return piece
        used = piece.batch.columns[: len(self._names)]
        columns = [without_missing_numbers(column, self.design.reading) for column in used]
        return piece._replace(batch=pa.RecordBatch.from_arrays(columns, self._names[: len(columns)]))

    def _encode(self, batch: pa.RecordBatch, rows: RowNumbers, part: int, layout: Layout) -> tuple[Block | None, Tally]:
        weights, tally = unit_weights(batch.num_rows), Tally(batch.num_rows)
        labels = np.zeros(batch.num_rows if self.subset == "score" or self.design.numeric_target else 0, np.int32)
        numbers = None  # of a numeric target
        offset, groups = self._offset(batch), self._groups(batch)
        if self.subset != "score" and batch.num_rows:
            classes: list[Level] = []
            if self.design.numeric_target:
                target = self._column(batch, column_of(self.design.target))
                numbers = arrays.floats(target).astype(np.float64, copy=False)
                check_finite(numbers, column_of(self.design.target), rows)
                labels[np.isnan(numbers)] = -1
            else:
                labels, classes = self._labels(batch)
                if np.inf in classes or -np.inf in classes:
                    row = np.isin(labels, [c for c, label in enumerate(classes) if abs(label) == np.inf]).argmax()
                    raise rows.error(column_of(self.design.target), row, "an infinite value is no label.")
            if self.design.weight is not None:
                weights = self._weights(self._column(batch, self.design.weight), labels >= 0, rows)
            kept, tally = self._choose(batch, labels, weights, groups, part, rows)
            if kept is not None and 0 < tally.used < batch.num_rows:
                indices = np.flatnonzero(kept)
                features = [arrays.take(column, indices) for column in batch.columns[: len(layout.columns)]]
                batch = pa.RecordBatch.from_arrays(features, self._names[: len(features)])
                rows, weights = RowNumbers(rows.origin, _numbers(rows)[indices]), weights[indices]
                numbers, offset, groups = (
                    None if each is None else each[indices] for each in (numbers, offset, groups)
                )
                labels, used = arrays.whole_codes(labels[indices])
                classes = [classes[code] for code in used] if classes else []
            if tally.used and classes:
                layout = self._with_classes(layout, classes, rows.origin)
                if self.class_weights is not None:
                    weights = weights * np.array([self.class_weights[label] for label in classes])[labels]
                codes = [layout.class_codes[label] for label in classes]
                labels = labels if codes == list(range(len(codes))) else np.array(codes, np.int32)[labels]
        if not tally.used:
            return None, tally
        expressions = Expressions(partial(self._column, batch), rows)
        assembly = Assembly(layout, self.frozen, expressions, self.sparse_shift)
        block = assembly.block(batch, labels if numbers is None else numbers, weights, self.bundles)
        if offset is not None:
            self._check_offset(offset, rows)
            tally = replace(tally, offset_sum=float((offset * weights).sum()), offset_weight=float(weights.sum()))
        folds = (self._draws("folds", groups, part, rows) * self.folds).astype(np.int32) if self.folds else None
        if not (folds is offset is groups is None):
            block = replace(block, folds=folds, offset=offset, group=groups)
        if self.observer is not None and self.subset == "train":
            self.observer(block, part, rows.numbers)
        undefined = tally.undefined | expressions.undefined
        return block, replace(tally, unseen=assembly.unseen, unseen_nulls=assembly.unseen_nulls, undefined=undefined)

    def chosen_rows(self, piece: Piece) -> np.ndarray:
        """Return the indices of the rows that `encode` would keep, without encoding their features."""
        batch, rows = self._matching(self._without_missing_numbers(piece))
        if not batch.num_rows:
            return np.zeros(0, np.intp)
        if self.design.numeric_target:
            labels = -np.isnan(arrays.floats(self._column(batch, column_of(self.design.target)))).astype(np.int32)
        else:
            with naming_undecodable(piece.origin, piece.batch):
                labels, _ = self._labels(batch)
        weights = unit_weights(batch.num_rows)
        if self.design.weight is not None:
            weights = self._weights(self._column(batch, self.design.weight), labels >= 0, rows)
        kept, _ = self._choose(batch, labels, weights, self._groups(batch), piece.part, rows)
        indices = _numbers(rows) - piece.first_row
        return indices if kept is None else indices[kept]

    def chosen_groups(self, piece: Piece) -> np.ndarray:
        """Return the distinct groups of those rows."""
        groups = self._groups(self._without_missing_numbers(piece).batch)
        assert groups is not None
        return np.unique(groups[self.chosen_rows(piece)])

    def _matching(self, piece: Piece) -> tuple[pa.RecordBatch, RowNumbers]:
        """Return the rows that --where keeps. It comes before all else, so no fault in another row can count."""
        batch = piece.batch
        if self.design.where is not None and self.subset != "score" and batch.num_rows:
            indices = np.flatnonzero(rule_holds(self.design.where, partial(self._column, batch)))
            if len(indices) < batch.num_rows:
                kept = arrays.rows_of(batch.select(range(len(self._names))), indices)
                return kept, RowNumbers(piece.origin, indices + piece.first_row)
        return batch, RowNumbers(piece.origin, range(piece.first_row, piece.first_row + batch.num_rows))

    def _column(self, batch: pa.RecordBatch, name: str) -> pa.Array:
        return batch.column(self._places[name])

    def _offset(self, batch: pa.RecordBatch) -> np.ndarray | None:
        name = self.design.offset
        return None if name is None else arrays.floats(self._column(batch, name)).astype(np.float64)

    def _check_offset(self, offset: np.ndarray, rows: RowNumbers) -> None:
        """No mean can stand in for an offset, which is a fact about the row that the model does not learn."""
        name = str(self.design.offset)
        check_finite(offset, name, rows)
        if (missing := np.isnan(offset)).any():
            way_out = "." if self.subset == "score" else ", or leave such rows out with --where."
            raise rows.error(
                name, missing.argmax(), f"the offset is missing, so there is no score. Fill it in{way_out}"
            )

    def _groups(self, batch: pa.RecordBatch) -> np.ndarray | None:
        name = self.design.group
        return None if name is None or not self._reads_groups else group_keys(self._column(batch, name))

    def _draws(self, purpose: str, groups: np.ndarray | None, part: int, rows: RowNumbers) -> np.ndarray:
        """Return a seeded number in [0, 1) for each row. The rows of a group share theirs, wherever they lie."""
        if groups is None:
            return uniform(self.design.seed, purpose, part, _numbers(rows))
        return uniform(self.design.seed, purpose, 0, groups)

    def _labels(self, batch: pa.RecordBatch) -> tuple[np.ndarray, list[Level]]:
        if isinstance(self.design.target, Rule):
            codes = rule_codes(self.design.target, partial(self._column, batch))
            codes, outcomes = arrays.whole_codes(codes, codes < 0)
            return codes, [self.rule_classes[outcome] for outcome in outcomes]
        codes, classes = arrays.level_codes(self._column(batch, self.design.target))
        labels_are = self.design.labels_are
        # A float stays one, so that predictions have the labels' own type.
        keeps_type = labels_are == "number"
        return codes, [c if keeps_type and isinstance(c, float) else as_level(c, labels_are) for c in classes]

    def _with_classes(self, layout: Layout, classes: list[Level], origin: str) -> Layout:
        unknown = [label for label in classes if label not in layout.class_codes]
        if unknown and self.frozen and not self.admits_classes:
            name = column_of(self.design.target)
            advice = _respelling(name, unknown, layout.classes) if len(layout.classes) == 2 else ""
            raise DataError(
                f"{origin}: column {name!r} holds labels that the model never saw: {listed(unknown)}. "
                f"Its classes are {listed(layout.classes)}." + advice
            )
        if unknown and not self.frozen:
            check_offset_fits(self.design.offset, [*layout.classes, *unknown], origin)
        return layout.extended(classes=unknown)

    def _weights(self, array: pa.Array, labelled: np.ndarray, rows: RowNumbers) -> np.ndarray:
        weights = arrays.floats(array).astype(np.float64)
        if (bad := ~((weights >= 0) & (weights < np.inf)) & labelled).any():
            value = weights[bad.argmax()]
            found = "null or NaN" if np.isnan(value) else f"{value:g}"
            raise rows.error(str(self.design.weight), bad.argmax(), f"a weight must be 0 or more, not {found}.")
        return weights

    def _choose(
        self,
        batch: pa.RecordBatch,
        labels: np.ndarray,
        weights: np.ndarray,
        groups: np.ndarray | None,
        part: int,
        rows: RowNumbers,
    ) -> tuple[np.ndarray | None, Tally]:
        """Which rows are kept (None where nothing could drop one), and why the others are not."""
        design = self.design
        if design.holdout is None and design.weight is None and design.nulls == "impute" and labels.min() >= 0:
            return None, Tally(len(labels))
        kept = np.ones(len(labels), bool)
        counts: dict[str, int] = {}

        def drop(reason: str, mask: np.ndarray) -> None:
            counts[reason] = counts.get(reason, 0) + int(np.count_nonzero(kept & mask))
            np.logical_and(kept, ~mask, out=kept)

        if isinstance(design.holdout, Rule) and self.subset != "all":
            held = rule_holds(design.holdout, partial(self._column, batch))
            drop("other_side", held == (self.subset == "train"))
        elif isinstance(design.holdout, float) and self.subset != "all":
            held = self._draws("holdout", groups, part, rows) < design.holdout
            drop("other_side", held == (self.subset == "train"))
        drop("unlabelled", labels < 0)
        if design.weight is not None:
            drop("weightless", weights == 0)
        for column in design.columns if design.nulls != "impute" else ():
            missing = missing_rows(self._column(batch, column.name), column, rows) & kept
            if design.nulls == "error" and missing.any():
                raise rows.error(column.name, missing.argmax(), "the value is missing. Use --nulls impute or drop.")
            drop("incomplete", missing)
        if design.nulls == "drop" and (offset := self._offset(batch)) is not None:
            drop("incomplete", np.isnan(offset))
        undefined_rows = {}
        if design.nulls != "impute":
            expressions = Expressions(partial(self._column, batch), rows)
            for operation in design.operations:
                undefined = np.isnan(expressions.values(operation)) & kept
                if design.nulls == "error" and undefined.any():
                    problem = f"{expression_text(operation)} is undefined. Use --nulls impute or drop."
                    raise rows.error(columns_in(operation)[0].name, undefined.argmax(), problem)
                if undefined.any():
                    undefined_rows[expression_text(operation)] = int(np.count_nonzero(undefined))
                drop("incomplete", undefined)
        return kept, Tally(
            used=len(kept) - sum(counts.values()), unseen={}, unseen_nulls={}, undefined=undefined_rows, **counts
        )


def _respelling(name: str, unknown: Sequence[Level], classes: Sequence[Level]) -> str:
    """Advice to map labels to two classes by a rule. A sorted file may have shown only one so far."""

    def leaning(label: Level) -> float:
        first, second = (SequenceMatcher(None, str(label).lower(), str(c).lower()).ratio() for c in classes)
        return second - first

    label = max(sorted(unknown, key=level_order, reverse=True), key=leaning)
    rule = f"{name} {'!=' if leaning(label) < 0 else '=='} {label!r}"
    return f' If they are spelt differently, say which rows are {classes[1]!r}, as in --target "{rule}".'


def _numbers(rows: RowNumbers) -> np.ndarray:
    return np.arange(rows.numbers.start, rows.numbers.stop) if isinstance(rows.numbers, range) else rows.numbers
