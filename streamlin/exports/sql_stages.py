"""Sums whose addends share values, as a chain of subqueries that compute each value once.

SQL cannot name a value within a SELECT, so each is a column of an earlier stage. The stages are common table
expressions, since SQLite's parser overflows at about a dozen nested subqueries.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from streamlin.exports.coefficients import refusal
from streamlin.exports.dialects import Dialect, chain

# Until the stages are written, a NUL stands either side of a value's name. No quoted name or text holds one.
_REFERENCE = re.compile("\0(\\w+)\0")
_NEXT = ",\n  "

Stage = dict[str, str]  # the SQL of each value that it computes, by name


class Summand(NamedTuple):
    term: str
    by_score: Sequence[str | None]  # None where it adds nothing


def select(values: Sequence[str], names: Sequence[str], source: str) -> str:
    named = [value if value == name else f"{value} AS {name}" for value, name in zip(values, names, strict=True)]
    return f"SELECT\n  {_NEXT.join(named)}\nFROM {source}"


def _reference(name: str) -> str:
    return f"\0{name}\0"


def _names_in(pieces: Iterable[str | None]) -> set[str]:
    return {name for sql in pieces if sql for name in _REFERENCE.findall(sql)}


class Stages:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._names: dict[str, str] = {}  # by SQL
        self._columns: Stage = {}  # of the table
        self._shared: Stage = {}
        self._depth: dict[str, int] = {}  # of a shared value: 0 if it needs only the table's columns

    def column(self, name: str) -> str:
        """Return SQL for a column of the table, which any stage may use."""
        # Qualified, or SQLite would read the name of an absent column as a string.
        sql = f"t.{self._dialect.name(name)}"
        if sql not in self._names:
            self._names[sql] = f"c{len(self._columns)}"
            self._columns[self._names[sql]] = sql
        return _reference(self._names[sql])

    def share(self, sql: str) -> str:
        """Return SQL that stands for this value, and that may be repeated at no cost."""
        if _REFERENCE.fullmatch(sql):
            return sql
        if sql not in self._names:
            name = f"v{len(self._shared)}"
            self._names[sql] = name
            self._shared[name] = sql
            self._depth[name] = 1 + max((self._depth.get(used, -1) for used in _names_in([sql])), default=-1)
        return _reference(self._names[sql])

    def query(self, table: str, kept: Stage, bases: Stage, summands: Sequence[Summand], faults: Sequence[str]) -> str:
        """Return a query of `table` for the kept values, and then for each base plus its summands.

        `faults` are conditions on the table's columns. A row that meets any has NULL for its sums.
        """
        direct: list[Summand] = []
        staged: list[Summand] = []
        for summand in summands:
            (direct if _names_in(summand.by_score) <= self._columns.keys() else staged).append(summand)
        sums = _sums(bases, direct)
        if faults:
            sums = {score: f"CASE WHEN {chain(' OR ', faults)} THEN NULL ELSE {sql} END" for score, sql in sums.items()}
        stages = [self._columns | sums]
        running = {score: _reference(score) for score in bases}
        for batch, values in self._batches(staged, _names_in(kept.values()), len(bases)):
            by_depth: dict[int, Stage] = {}
            for name in values:
                by_depth.setdefault(self._depth[name], {})[name] = self._shared[name]
            stages += [by_depth[depth] for depth in sorted(by_depth)]
            stages.append(_sums(running, batch))
        stages[-1] |= kept
        return self._written(stages, table, [*kept, *bases])

    def _needs(self, summand: Summand) -> set[str]:
        """Return the columns and shared values that a summand rests on, at any remove."""
        needs: set[str] = set()
        further = _names_in(summand.by_score)
        while further:
            needs |= further
            further = _names_in(map(self._shared.get, further)) - needs
        return needs

    def _batches(
        self, summands: Sequence[Summand], kept: set[str], scores: int
    ) -> Iterator[tuple[Sequence[Summand], set[str]]]:
        """Yield runs of summands with their shared values, so that no stage has more columns than it may."""
        needs = [self._needs(summand) for summand in summands]
        start = 0
        while start < len(summands):
            carried = kept.union(*needs[start:]) - self._shared.keys()
            held = set(carried)
            stop = start
            while stop < len(summands) and scores + len(held) + len(needs[stop] - held) <= self._dialect.most_columns:
                held |= needs[stop]
                stop += 1
            if stop == start:
                what = f"a term that, with the scores and other columns, needs over {self._dialect.most_columns:,}"
                raise refusal(self._dialect.title, what, [summands[start].term], "Use another --dialect, or --to onnx.")
            yield summands[start:stop], held - carried
            start = stop

    def _written(self, stages: Sequence[Stage], table: str, outputs: Sequence[str]) -> str:
        """Each stage passes on only what a later one uses, so they are written from the last to the first."""
        prefix = "stage_"
        while prefix in table.lower():  # A stage would hide a table of its name.
            prefix += "_"
        selects = []
        for number in reversed(range(len(stages))):
            values = [stages[number].get(name, _reference(name)) for name in outputs]
            source = f"{prefix}{number}" if number else f"{table} AS t"
            spellings = {} if number else self._columns
            selects.append(select([_spelt(sql, spellings) for sql in values], outputs, source))
            outputs = sorted(_names_in(values), key=lambda name: (name[0], int(name[1:])))
        *earlier, last = reversed(selects)
        named = [f"{prefix}{number} AS (\n{sql}{self._dialect.fence}\n)" for number, sql in enumerate(earlier, 1)]
        return f"WITH {', '.join(named)}\n{last}" if named else last


def _sums(starts: Stage, summands: Sequence[Summand]) -> Stage:
    return {
        score: chain("\n    + ", [start, *(sql for summand in summands if (sql := summand.by_score[index]))])
        for index, (score, start) in enumerate(starts.items())
    }


def _spelt(sql: str, spellings: Mapping[str, str]) -> str:
    return _REFERENCE.sub(lambda match: spellings.get(match[1], match[1]), sql)
