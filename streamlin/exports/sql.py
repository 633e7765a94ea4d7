"""The model as one SELECT, from a table's raw columns to the columns of `predict`.

The innermost query sums the scores. Those around it find the largest, and then the probabilities.
"""

import csv
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from streamlin.errors import UsageError
from streamlin.exports.coefficients import Table, Term, refusal, refuse_hashing, terms
from streamlin.exports.dialects import Dialect, call, chain, real
from streamlin.model.fitted import Fitted
from streamlin.model.scoring import output_names

# PostgreSQL raises an error where exp underflows. The probability that this stands in for is below 1e-300.
_LOWEST_EXPONENT = -700
_NEXT = ",\n  "


def to_sql(fitted: Fitted, dialect: Dialect, table: str, keep: Sequence[str]) -> str:
    refuse_hashing(fitted, "SQL")
    if sparse := [column.name for column in fitted.layout.columns if column.kind == "sparse"]:
        raise refusal("SQL", "sparse columns", sparse, "Use --to json or --to onnx.")
    outputs = [*keep, *output_names(fitted)]
    _refuse_twins([column.name for column in fitted.layout.columns], dialect.identity, dialect)
    _refuse_twins(outputs, dialect.stored, dialect)
    if len(outputs) > dialect.most_columns:
        raise UsageError(
            f"{dialect.title} returns at most {dialect.most_columns:,} columns, and this query needs "
            f"{len(outputs):,}: one a class. Use another --dialect, or --to onnx."
        )

    kept = [f"k{number}" for number in range(len(keep))]
    scores = [f"s{number}" for number in range(fitted.theta.shape[1])]

    def select(values: Sequence[str], names: Sequence[str], source: str) -> str:
        named = [value if value == name else f"{value} AS {name}" for value, name in zip(values, names, strict=True)]
        return f"SELECT\n  {_NEXT.join(named)}\nFROM {source}"

    def subquery(values: Sequence[str], names: Sequence[str], source: str) -> str:
        return f"(\n{select(values, names, source)}{dialect.fence}\n) AS t"

    values = [*(_value(name, dialect) for name in keep), *_scores(fitted, dialect)]
    source = subquery(values, kept + scores, f"{_table_name(table, dialect)} AS t")
    labels = [dialect.label(label) for label in fitted.layout.classes]
    if fitted.design.numeric_target:
        results = scores
    elif len(labels) == 2:
        prediction = f"CASE WHEN s0 > 0 THEN {labels[1]} WHEN s0 <= 0 THEN {labels[0]} END"
        results = [prediction, *([_logistic("-s0"), _logistic("s0")] if fitted.has_probabilities else scores)]
    else:
        source = subquery([*kept, *scores, call(dialect.greatest, scores)], [*kept, *scores, "top"], source)
        cases = " ".join(f"WHEN {score} THEN {label}" for score, label in zip(scores, labels, strict=True))
        results = [f"CASE top {cases} END", *scores]
        if fitted.has_probabilities:
            # The scores become odds against the best class, whose own are 1.
            source = subquery([*kept, *(_exp(f"{score} - top") for score in scores)], kept + scores, source)
            source = subquery([*kept, *scores, chain(" + ", scores)], [*kept, *scores, "total"], source)
            results = [f"CASE 1 {cases} END", *(f"{score} / total" for score in scores)]
    return select([*kept, *results], [dialect.name(name) for name in outputs], source) + "\n"


def _refuse_twins(names: Sequence[str], identity: Callable[[str], bytes], dialect: Dialect) -> None:
    alike: dict[bytes, list[str]] = {}
    for name in names:
        alike.setdefault(identity(name), []).append(name)
    for twins in alike.values():
        if len(twins) > 1:
            raise refusal(dialect.title, "names that it takes for one", twins, "Rename or leave out one.")


def _table_name(table: str, dialect: Dialect) -> str:
    """Dots part a schema from a table, except within double quotes."""
    try:
        (parts,) = csv.reader([table], delimiter=".", strict=True)
    except csv.Error:
        parts = []
    if not (parts and all(parts)):
        raise UsageError(f"--table must be a name such as users, shop.users or '\"a.b\"', not {table!r}.")
    return ".".join(map(dialect.name, parts))


def _value(name: str, dialect: Dialect) -> str:
    """Qualified, or SQLite would read the name of an absent column as a string."""
    return f"t.{dialect.name(name)}"


def _exp(power: str) -> str:
    return f"CASE WHEN {power} < {_LOWEST_EXPONENT} THEN 0 ELSE exp({power}) END"


def _logistic(score: str) -> str:
    return (
        f"CASE WHEN {score} < {_LOWEST_EXPONENT} THEN 0 WHEN {score} > {-_LOWEST_EXPONENT} THEN 1 "
        f"ELSE 1 / (1 + exp(-({score}))) END"
    )


def _scores(fitted: Fitted, dialect: Dialect) -> Iterator[str]:
    columns = [_ColumnSql(term, dialect) for term in terms(fitted)]
    faults = [column.fault for column in columns if column.fault]
    for score, base in enumerate(fitted.theta[0]):
        addends = [addend for column in columns if (addend := column.addend(score))]
        total = chain("\n    + ", [f"CAST({real(base)} AS {dialect.double})", *addends])
        yield f"CASE WHEN {chain(' OR ', faults)} THEN NULL ELSE\n    {total}\n  END" if faults else total


class _ColumnSql:
    """One column's encoding, and from it what the column adds to each score."""

    def __init__(self, term: Term, dialect: Dialect) -> None:
        self._term, self._dialect = term, dialect
        column, value = term.column, _value(term.column.name, dialect)
        self.fault = dialect.unreadable(value, column)
        self._numbers: list[str] = []
        self._lookups: list[tuple[str, Table]] = []
        self._present = value  # NULL where the column is missing
        match column.kind:
            case "number":
                self._numbers = [self._unless_missing(dialect.number(value))]
            case "bool":
                self._numbers = [self._unless_missing(dialect.flag(value))]
            case "vector":
                self._numbers = [dialect.number(dialect.element(value, i)) for i in range(column.width)]
                self._present = call("COALESCE", self._numbers)
            case "category":
                self._lookups = [self._category(value)]
                self._present = self._lookups[0][0]
            case _:
                parts = dialect.calendar(value, column)
                self._lookups = [(parts[part], table) for part, table in term.tables.items()]

    def _unless_missing(self, number: str) -> str:
        for missing in self._term.missing_numbers:
            number = f"NULLIF({number}, {real(missing)})"
        return number

    def _category(self, value: str) -> tuple[str, Table]:
        kind, table = self._term.category("SQL")
        if kind == "text":
            return self._dialect.text_levels(value, table)
        table = replace(table, levels=[float(level) for level in table.levels])
        if kind == "bool":
            return self._dialect.flag(value), table
        self.fault = self._dialect.unreadable(value, replace(self._term.column, kind="number"))
        return self._dialect.number_levels(value, table)

    def addend(self, score: int) -> str | None:
        """None where every coefficient is zero."""
        term = self._term
        missing = term.missing[score]
        is_scalar = term.column.kind in ("number", "bool")
        fallbacks = [missing] if is_scalar else term.element_missing[:, score]
        pieces = [
            f"COALESCE(({number} - {real(centre)}) * {real(coef)}, {real(fallback)})"
            for number, centre, coef, fallback in zip(
                self._numbers, term.centre, term.coef[:, score], fallbacks, strict=True
            )
            if coef or fallback
        ]
        for value, table in self._lookups:
            pairs = zip(table.levels, table.coef[:, score].tolist(), strict=True)
            if used := {level: coef for level, coef in pairs if coef}:
                pieces.append(self._dialect.lookup(value, used))
        total = chain("\n      + ", pieces) if pieces else None
        if is_scalar or not (missing or term.element_missing[:, score].any()):
            return total
        return f"CASE WHEN {self._present} IS NULL THEN {real(missing)} ELSE {total or 0} END"
