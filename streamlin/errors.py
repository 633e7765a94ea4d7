"""What streamlin raises. Each message names the cause and the way out, and is shown to users as it is."""


class StreamlinError(Exception):
    """The base of every error that streamlin raises on purpose."""


class UsageError(StreamlinError, ValueError):
    """The options are wrong, whatever the data holds."""


class DataError(StreamlinError, ValueError):
    """The data, or a stored file, cannot be read or used."""


class LimitError(StreamlinError):
    """The job is past a stated limit or the memory budget."""


class StreamlinWarning(UserWarning):
    """The result stands, but something about it deserves a look."""
