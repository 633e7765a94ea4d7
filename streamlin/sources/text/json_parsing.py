"""The two ways to parse a span of JSON Lines.

Arrow parses one whose keys and types are all as expected. Its own inference is never used: that drops time zones,
rounds long ids, and makes a column of every key of a map. Any other span is parsed line by line, which tells
what is new in it, or which line is bad.
"""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.json as pj

from streamlin.errors import DataError
from streamlin.sources.text.feed import Span, shown
from streamlin.sources.text.json_keys import SCALAR_FORMS, JsonKey, Number, Path

_MOST_DEPTH = 64
_STRING = rb'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"'
_UP_TO_NAN = re.compile(rb'((?:[^"N]++|' + _STRING + rb'|"|N(?!aN))*+)NaN')
_ENTRY = re.compile(b"(" + _STRING + rb")[ \t]*:([^,\n]*+)")
_BARE_VALUE = rb"(-?(?:0|[1-9]\d*+)(?:\.\d++)?+(?:[eE][-+]?\d++)?+|true|false)"
_FLAT_OBJECT = rb'\{((?:[^{}"\n]++|' + _STRING + rb")*+)\}"
_LEADING_SPACE = re.compile(rb"(?m)^\s+")
# Half of a surrogate pair is what remains of an emoji that a logger cut through.
_ESCAPE = re.compile(r"(?i)\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)")
_NATIVE = {
    frozenset(): pa.null(),
    frozenset({"bool"}): pa.bool_(),
    frozenset({"integer"}): pa.int64(),
    frozenset({"real"}): pa.float64(),
    frozenset({"integer", "real"}): pa.float64(),
}


class JsonRecord(NamedTuple):
    line: int
    value: dict[str, Any]


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        names = [name for name, _ in pairs]
        raise ValueError(f"the key {shown(next(name for name in names if names.count(name) > 1))} comes twice")
    return found


_DECODER = json.JSONDecoder(
    parse_int=Number, parse_float=Number, parse_constant=Number, object_pairs_hook=_without_repeats
)


def _is_deeper(value: Any, depth: int) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return depth < 0 or any(_is_deeper(each, depth - 1) for each in inner)


def _object_in(line: bytes) -> dict[str, Any]:
    try:
        text = line.decode()
        if "\\u" in text:
            text = _ESCAPE.sub(lambda found: "\ufffd" if found[1] else found[0], text)
        value = _DECODER.decode(text)
    except UnicodeDecodeError:
        raise ValueError("this is not UTF-8 text; name its encoding with --encoding") from None
    except json.JSONDecodeError as error:
        if line.strip() == b"{":
            raise ValueError("this object goes on over several lines; `jq -c .` writes each on one") from None
        reason = error.msg.lower().removesuffix(" at").removesuffix(" starting")
        raise ValueError(f"this is not JSON ({reason} at character {error.pos + 1})") from None
    except RecursionError:
        raise ValueError(f"it is nested more than {_MOST_DEPTH} deep") from None
    if not isinstance(value, dict):
        raise ValueError(f"{shown(text.strip())} is not a JSON object")
    if text.count("{") + text.count("[") > _MOST_DEPTH and _is_deeper(value, _MOST_DEPTH):
        raise ValueError(f"it is nested more than {_MOST_DEPTH} deep")
    return value


def records_of(span: Span, origin: str, skip_bad_rows: bool) -> tuple[list[JsonRecord], int]:
    """Return the objects, and the number of bad lines that were left out."""
    records, bad_rows = [], 0
    for number, line in enumerate(span.data.splitlines(), span.line):
        if not line.strip():
            continue
        try:
            # Files that were joined by `cat` may each have brought a byte-order mark.
            records.append(JsonRecord(number, _object_in(line.removeprefix(b"\xef\xbb\xbf"))))
        except ValueError as error:
            if not skip_bad_rows:
                advice = "Mend the line, or leave out such lines with --skip-bad-rows."
                raise DataError(f"{origin}, line {number}: {error}. {advice}") from None
            bad_rows += 1
    return records, bad_rows


def _patterns_for(data: bytes, name: str, value: bytes) -> Iterator[re.Pattern[bytes]]:
    """Patterns for this key with such a value, one for each spelling that the data has.

    Each begins with plain text, which is quick to find. Within a string, a quote would follow a backslash.
    """
    for spelling in sorted({json.dumps(name, ensure_ascii=escaped).encode() for escaped in (True, False)}):
        if spelling in data:
            key = re.escape(spelling)
            yield re.compile(b"(" + key + rb"(?<!\\" + key + rb")[ \t]*+:[ \t]*+)" + value)


def _rejoined(parts: Sequence[bytes], before: bytes, values: Iterable[bytes], after: bytes) -> bytes:
    """Undo a split at keys and their values, with these values between `before` and `after`."""
    each = zip(parts[::3], parts[1::3], repeat(before), values, repeat(after), strict=False)
    return b"".join(chain(chain.from_iterable(each), parts[-1:]))


def _with_quoted_values(data: bytes, name: str) -> bytes:
    for pattern in _patterns_for(data, name, _BARE_VALUE):
        parts = pattern.split(data)
        data = _rejoined(parts, b'"', parts[2::3], b'"')
    return data


def _with_map_as_list(data: bytes, name: str) -> bytes:
    """Arrow cannot parse a map, so it becomes a list of entries."""
    for pattern in _patterns_for(data, name, _FLAT_OBJECT):
        parts = pattern.split(data)
        entries = _ENTRY.split(b"\n".join(parts[2::3]))
        each = zip(
            entries[::3],
            repeat(b'{"key":'),
            entries[1::3],
            repeat(b',"value":'),
            entries[2::3],
            repeat(b"}"),
            strict=False,
        )
        bodies = b"".join(chain(chain.from_iterable(each), entries[-1:]))
        data = _rejoined(parts, b"[", bodies.split(b"\n"), b"]")
    return data


def _lines_of_objects(data: bytes) -> int | None:
    """The number of lines, if each begins an object."""
    codes = np.frombuffer(data, np.uint8)
    starts = np.flatnonzero(codes[:-1] == ord("\n")) + 1
    return len(starts) + 1 if data.startswith(b"{") and (codes[starts] == ord("{")).all() else None


def _inner_keys(key: JsonKey) -> Iterator[tuple[str, JsonKey]]:
    for name, inner in key.fields.items():
        yield name, inner
        yield from _inner_keys(inner)
    if key.elements:
        yield from _inner_keys(key.elements)


@dataclass(frozen=True)
class QuickParser:
    """Parses the spans that bring nothing new."""

    schema: pa.Schema
    complete: bool  # The schema has every key, so any other is new.
    quoted: frozenset[str]  # the keys whose numbers and bools are parsed as text
    maps: frozenset[str]

    @classmethod
    def of(cls, root: JsonKey, only: Collection[Path] | None = None, as_text: Collection[str] = ()) -> "QuickParser":
        """`only` names the keys to parse, if others may be passed over."""
        root = root if only is None else _pruned(root, only)
        keys = list(_inner_keys(root))
        mixed = {name for name, key in keys if key.is_scalar and key.forms.keys() != {"text"} and _native(key) is None}
        quoted = frozenset(mixed.union(name for name, key in keys if name in as_text and key.forms.keys() - {"text"}))
        schema = pa.schema([(name, _parsed_type(key, name, quoted)) for name, key in root.fields.items()])
        return cls(schema, only is None, quoted, frozenset(name for name, key in keys if key.map_values))

    def parse(self, data: bytes) -> pa.Table | None:
        """Return None if the span is not as expected."""
        if (lines := _lines_of_objects(data)) is None:
            data = _LEADING_SPACE.sub(b"", data)
            if (lines := _lines_of_objects(data)) is None:
                return None
        if b"NaN" in data:  # as Python writes a missing float
            data = _UP_TO_NAN.sub(rb"\1null", data + b"NaN")[: -len(b"null")]
        for name in sorted(self.maps):
            data = _with_map_as_list(data, name)
        for name in sorted(self.quoted):
            data = _with_quoted_values(data, name)
        others = "error" if self.complete else "ignore"
        try:
            table = pj.read_json(
                pa.BufferReader(data),
                pj.ReadOptions(use_threads=False, block_size=len(data) + 1),
                pj.ParseOptions(explicit_schema=self.schema, unexpected_field_behavior=others),
            )
            table.validate(full=True)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return None
        return table if table.num_rows == lines else None


def _pruned(key: JsonKey, paths: Collection[Path]) -> JsonKey:
    if () in paths:
        return key
    below: dict[str, list[Path]] = {}
    for path in paths:
        below.setdefault(path[0], []).append(path[1:])
    return JsonKey({"object": None}, fields={name: _pruned(key.fields[name], rest) for name, rest in below.items()})


def _native(key: JsonKey) -> pa.DataType | None:
    return _NATIVE.get(frozenset(key.forms.keys() & SCALAR_FORMS))


def _parsed_type(key: JsonKey, name: str | None, quoted: Collection[str]) -> pa.DataType:
    if key.map_values:
        return pa.list_(pa.struct({"key": pa.string(), "value": _parsed_type(key.map_values, None, quoted)}))
    if key.form == "object":
        return pa.struct({inner: _parsed_type(each, inner, quoted) for inner, each in key.fields.items()})
    if key.form == "list":
        return pa.list_(_parsed_type(key.elements or JsonKey(), None, quoted))
    native = None if name in quoted and key.forms else _native(key)
    return pa.string() if native is None else native
