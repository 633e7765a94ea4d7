"""The columns that say something about a row and are no features: its weight, its offset and its group."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from streamlin.arrays import kind_of, value_type
from streamlin.design.columns import with_levels
from streamlin.design.finding import find_column, matching
from streamlin.errors import DataError, UsageError
from streamlin.options import FitOptions
from streamlin.sources import Source
from streamlin.terms.primitives import Level
from streamlin.wording import listed


class RowColumns(NamedTuple):
    weight: str | None
    offset: str | None
    group: str | None

    @classmethod
    def of(cls, source: Source, options: FitOptions) -> "RowColumns":
        group = None if options.group is None else find_column(options.group, source, "--group")
        if group is not None and not _can_group(kind := source.schema.field(group).type):
            raise DataError(f"{source.name}: the --group column {group!r} holds {kind}, not single values.")
        return cls(_numeric(options.weight, source, "--weight"), _numeric(options.offset, source, "--offset"), group)

    def not_features(self, source: Source, options: FitOptions) -> set[str | None]:
        """The offset and the group are features as well if an option names them outright."""
        lists = {"--features": options.features, "--categorical": options.categorical, "--hash": options.hash}
        named = {
            name
            for option, patterns in lists.items()
            for name, outright in matching(patterns, source, option).items()
            if outright
        }
        return {self.weight, *({self.offset, self.group} - named)}

    def check_apart_from(self, target: object) -> None:
        for role, name in self._asdict().items():
            if name == target:
                raise UsageError(f"Column {name!r} cannot be both the target and the {role}.")


def _numeric(name: str | None, source: Source, option: str) -> str | None:
    found = None if name is None else find_column(name, source, option)
    if found is not None and kind_of(source.schema.field(found).type) not in ("number", "bool"):
        raise DataError(f"{source.name}: the {option} column {found!r} does not hold numbers.")
    return found


def _can_group(kind: pa.DataType) -> bool:
    binaries = (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary)
    return kind_of(kind) is not None or any(test(value_type(kind)) for test in binaries)


def with_group_as_written(source: Source, group: str) -> Source:
    """In text, 007 is another group than 7, and a long identifier must keep all its digits."""
    return with_levels(source, [group]) if kind_of(source.schema.field(group).type) == "number" else source


def check_offset_fits(offset: str | None, classes: Sequence[Level], where: str) -> None:
    if offset is not None and len(classes) > 2:
        raise DataError(
            f"{where}: --offset adds one number to one score, so it needs two classes, and the target has "
            f"{listed(classes)}. Leave it out, or give --target a rule."
        )
