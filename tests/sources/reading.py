"""Reading a whole source, with a check of what every split promises."""

import pyarrow as pa

TABLE = pa.table(
    {
        "a": [float(row) / 4 for row in range(50)],
        "n": [None if row == 7 else row * row for row in range(50)],
        "city": [("Oslo", "Lima", "Pune")[row % 3] for row in range(50)],
    }
)


def read_all(source, columns=None, batch_rows=16):
    """The values of each column, as lists."""
    columns = source.schema.names if columns is None else columns
    values = {name: [] for name in columns}
    for split in source.splits:
        rows = 0
        for batch in split.read(columns, batch_rows):
            assert batch.schema.names == columns
            assert 0 < batch.num_rows <= batch_rows
            rows += batch.num_rows
            for name in columns:
                values[name] += batch[name].to_pylist()
        assert split.rows in (None, rows)
    return values


def types_read(source, column):
    return {batch[column].type for split in source.splits for batch in split.read([column], 16)}


def count_rows(source):
    return sum(batch.num_rows for split in source.splits for batch in split.read([], 16))
