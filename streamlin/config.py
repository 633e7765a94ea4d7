"""Options in a TOML file, by their Python names: reading one, and writing a model's."""

import difflib
import os
from collections.abc import Collection, Mapping
from dataclasses import fields
from typing import Any

from streamlin.errors import UsageError
from streamlin.options import FitOptions, option_parsers
from streamlin.read_options import READ_OPTIONS, Reading

_MOST_BYTES = 16 << 20
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t"}


def with_config(given: Mapping[str, Any], caller: str, accepted: Collection[str] | None = None) -> dict[str, Any]:
    """Return the given options, and beside them those of the file that the one called "config" names.

    A given option wins unless it is None. The file may hold only those that the caller has `accepted`.
    """
    options = dict(given)
    if (path := options.pop("config", None)) is None:
        return options
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"config must be the path of a TOML file, not {path!r}. Give a dict of options as **options.")
    stored = _read(os.fspath(path))
    for name, value in stored.items():
        _check(os.fspath(path), name, value, caller, accepted)
    return options | {name: value for name, value in stored.items() if options.get(name) is None}


def _read(path: str) -> dict[str, Any]:
    import tomllib

    try:
        with open(path, "rb") as file:
            content = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise UsageError(f"The --config file {path} cannot be read: {error.strerror}.") from None
    try:
        if len(content) > _MOST_BYTES:
            raise ValueError("it is far too large")
        return tomllib.loads(content.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        reason = "it is not UTF-8 text" if isinstance(error, UnicodeDecodeError) else error
        raise UsageError(f'{path} is not TOML: {reason}. Write lines such as target = "churned".') from None


def _check(path: str, name: str, value: Any, caller: str, accepted: Collection[str] | None) -> None:
    parsers = option_parsers()
    del parsers["client"]
    if isinstance(value, dict):
        raise UsageError(f"{path} has a table, {name!r}. Write each option on a line of its own, under no heading.")
    if name not in parsers:
        raise UsageError(f"{path} has no option {name!r}. {_advice(name, parsers)}")
    if accepted is not None and name not in accepted:
        raise UsageError(f"{path} sets {name}, which {caller} does not take; leave it out.")
    try:
        parsers[name](value)
    except ValueError as wanted:
        raise UsageError(f"{path}: {name} must be {wanted}, not {value!r}.") from None


def _advice(name: str, known: Collection[str]) -> str:
    if name in ("data", "output", "json"):
        return "The data and the output are given on the command line."
    plain = name.lstrip("-").replace("-", "_")
    if plain.startswith("no_") and plain[3:] in known:
        return f"Write {plain[3:]} = false."
    close = difflib.get_close_matches(plain, known, 1)
    return f"Did you mean {close[0]!r}?" if close else "The names are those of fit --help, with _ for -."


def config_text(options: FitOptions, reading: Reading) -> str:
    """Return a file that fits the same model: its options and its way of reading text, where those were chosen."""
    chosen = {"model": options.model}
    for group in (options, reading):
        for option in fields(group):
            value = getattr(group, option.name)
            if value != option.default and (group is options or option.name in READ_OPTIONS):
                chosen[option.name] = value
    return "".join(f"{name} = {_toml(value)}\n" for name, value in chosen.items())


def _toml(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, str):
        return '"' + "".join(map(_escaped, value)) + '"'
    return str(value).lower()


def _escaped(character: str) -> str:
    """Only ASCII is written, so that the file is UTF-8 whatever the encoding of the terminal that it came through."""
    if character in _ESCAPES:
        return _ESCAPES[character]
    code = ord(character)
    return character if " " <= character <= "~" else f"\\u{code:04X}" if code < 0x10000 else f"\\U{code:08X}"
