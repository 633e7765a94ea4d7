"""What the keys of JSON Lines have been seen to hold, as a tree."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from streamlin.sources.maps import has_open_keys

Form = Literal["bool", "integer", "long", "real", "text", "list", "object"]
Path = tuple[str, ...]

NUMBER_FORMS = {"integer", "long", "real"}
SCALAR_FORMS = {"bool", "text", *NUMBER_FORMS}
_SAMPLE_CELLS = 200
_SAMPLE_LENGTH = 64
# Events of many sorts have many optional keys between them, but not this many.
_MOST_OPTIONAL_KEYS = 1000


class Number(str):
    """A number as it is written, so that no digit of an id is lost."""

    __slots__ = ()


def form_of(value: object) -> Form:
    if isinstance(value, Number):
        if not value.lstrip("-").isdigit():
            return "real"
        return "integer" if len(value) < 19 or (len(value) <= 20 and abs(int(value)) < 2**63) else "long"
    if isinstance(value, str):
        return "text"
    return "bool" if isinstance(value, bool) else "list" if isinstance(value, list) else "object"


def spelt(value: str | bool) -> str:
    return value if isinstance(value, str) else "true" if value else "false"


@dataclass
class JsonKey:
    forms: dict[Form, None] = field(default_factory=dict)  # in the order in which they came
    sample: list[str] = field(default_factory=list)  # its first numbers, bools and strings
    fields: dict[str, "JsonKey"] = field(default_factory=dict)
    elements: "JsonKey | None" = None  # of its lists
    first_length: int | None = None  # of its first list
    map_values: "JsonKey | None" = None  # in place of `fields`, if its objects use their keys as data
    objects: int = 0
    entries: int = 0

    @property
    def form(self) -> Form | None:
        """The first, which decides what sort of column this is."""
        return next(iter(self.forms), None)

    @property
    def is_numeric(self) -> bool:
        return self.forms.keys() <= NUMBER_FORMS

    @property
    def is_scalar(self) -> bool:
        return self.form is None or self.form in SCALAR_FORMS

    def learn(self, value: Any) -> None:
        if value is None:
            return
        self.forms[form_of(value)] = None
        if isinstance(value, dict):
            self.objects += 1
            self.entries += len(value)
            for name, inner in value.items():
                key = self.map_values or self.fields.get(name) or self.fields.setdefault(name, JsonKey())
                key.learn(inner)
        elif isinstance(value, list):
            if self.elements is None:
                self.elements, self.first_length = JsonKey(), len(value)
            for inner in value:
                self.elements.learn(inner)
        elif len(self.sample) < _SAMPLE_CELLS:
            self.sample.append(spelt(value)[:_SAMPLE_LENGTH])

    def become_map(self) -> None:
        if self.map_values is None:
            self.map_values = JsonKey({form: None for key in self.fields.values() for form in key.forms})
            self.fields = {}

    def find_maps(self, structs: Collection[str] = (), path: Path = ()) -> None:
        """Turn the objects below this one whose keys are data into maps, except those that must stay `structs`."""
        for name, key in self.fields.items():
            if ".".join((*path, name)) not in structs and key._has_open_keys():
                key.become_map()
            key.find_maps(structs, (*path, name))
        if self.elements:
            if self.elements._has_open_keys():
                self.elements.become_map()
            self.elements.find_maps()

    def _has_open_keys(self) -> bool:
        counts = (len(self.fields), self.entries, self.objects)
        if all(key.is_numeric for key in self.fields.values()):
            return has_open_keys(*counts)
        return has_open_keys(*counts, _MOST_OPTIONAL_KEYS)

    def named(self, name: str, path: Path = ()) -> Iterator[tuple[Path, "JsonKey"]]:
        """The keys with this full name. A dot may join two keys, or be part of one."""
        if name in self.fields:
            yield (*path, name), self.fields[name]
        for at, sign in enumerate(name):
            if sign == "." and name[:at] in self.fields:
                yield from self.fields[name[:at]].named(name[at + 1 :], (*path, name[:at]))

    def size(self) -> int:
        return 1 + sum(key.size() for key in (*self.fields.values(), self.elements, self.map_values) if key)
