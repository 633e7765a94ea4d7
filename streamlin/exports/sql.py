"""The model as one SELECT, from a table's raw columns to the columns of `predict`.

The innermost query sums the scores. Those around it find the largest, and then the probabilities.
"""

import csv
from collections.abc import Callable, Sequence

from streamlin.errors import UsageError
from streamlin.exports.coefficients import input_columns, refusal
from streamlin.exports.dialects import Dialect, call, chain, real
from streamlin.exports.sql_stages import Stages, select
from streamlin.exports.sql_terms import SqlTerms
from streamlin.model.fitted import Fitted
from streamlin.model.scoring import output_names

# PostgreSQL raises an error where exp underflows. The probability that this stands in for is below 1e-300.
_LOWEST_EXPONENT = -700


def to_sql(fitted: Fitted, dialect: Dialect, table: str, keep: Sequence[str]) -> str:
    outputs = [*keep, *output_names(fitted)]
    _refuse_twins([column.name for column in input_columns(fitted)], dialect.identity, dialect)
    _refuse_twins(outputs, dialect.stored, dialect)
    if len(outputs) > dialect.most_columns:
        raise UsageError(
            f"{dialect.title} returns at most {dialect.most_columns:,} columns, and this query needs "
            f"{len(outputs):,}: one a class. Use another --dialect, or --to onnx."
        )

    kept = [f"k{number}" for number in range(len(keep))]
    scores = [f"s{number}" for number in range(fitted.theta.shape[1])]

    def fenced(query: str) -> str:
        return f"(\n{query}{dialect.fence}\n) AS t"

    def subquery(values: Sequence[str], names: Sequence[str], source: str) -> str:
        return fenced(select(values, names, source))

    source = fenced(_scores(fitted, dialect, _table_name(table, dialect), dict(zip(kept, keep, strict=True)), scores))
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


def _exp(power: str) -> str:
    return f"CASE WHEN {power} < {_LOWEST_EXPONENT} THEN 0 ELSE exp({power}) END"


def _logistic(score: str) -> str:
    return (
        f"CASE WHEN {score} < {_LOWEST_EXPONENT} THEN 0 WHEN {score} > {-_LOWEST_EXPONENT} THEN 1 "
        f"ELSE 1 / (1 + exp(-({score}))) END"
    )


def _scores(fitted: Fitted, dialect: Dialect, table: str, kept: dict[str, str], scores: Sequence[str]) -> str:
    """Return the query that gives the scores, and under each key of `kept` the column that it names."""
    stages = Stages(dialect)
    terms = SqlTerms(fitted, dialect, stages)
    summands = terms.summands()
    bases = [f"CAST({real(base)} AS {dialect.double})" for base in fitted.theta[0]]
    columns = {alias: stages.column(name) for alias, name in kept.items()}
    return stages.query(table, columns, dict(zip(scores, bases, strict=True)), summands, terms.faults())
