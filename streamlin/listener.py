"""How a job reports while it runs."""


class Listener:
    """Ignores everything. The command line overrides it; all but `advance` are called on the caller's thread."""

    def begin(self, activity: str, rows: int | None) -> None:
        """A scan of `rows` rows, if their number is known, starts."""

    def advance(self, rows: int) -> None:
        """That many more rows have been read."""

    def warn(self, message: str) -> None:
        """The same message will be in the result's warnings."""


SILENT = Listener()
