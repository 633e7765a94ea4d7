"""What the search for terms may use. It stands apart, so that a fit without `auto` need not import the search."""

from typing import NamedTuple


class Resources(NamedTuple):
    """The choice depends on the memory only where that is short, and never on the threads."""

    threads: int = 1
    spare_bytes: int = 1 << 30
