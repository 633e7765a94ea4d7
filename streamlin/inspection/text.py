"""The findings of `inspect`, for a terminal of 80 columns."""

import re
from typing import Any

from streamlin.design.first_rows import JUDGED_ROWS
from streamlin.methods import method_of
from streamlin.reporting.typesetting import joined, paragraphs, shortened, table, visible, width_of
from streamlin.wording import counted, in_bytes, listed

_MOST_CLASSES = 20
_NAME_WIDTH = 28
_TERM_WIDTH = 64
# Arrow's names for types, without the parts that do not matter to a fit.
_PLAINER_TYPES = {
    r"\b(large|fixed_size)_": "",
    r"\bdouble\b": "float64",
    r"\bfloat\b": "float32",
    r"^date\d+.*": "date",
    r"^timestamp\[\w+\]": "timestamp",
    r"^timestamp\[\w+, tz=(.*)\]": r"timestamp \1",
    r"^list<\w+: (\w+)[^<]*>": r"list of \1",
    r"(?s)<.*": "",
}


def inspection_text(findings: dict[str, Any]) -> str:
    return joined(section(findings) for section in (_heading, _columns, _terms, _remarks, _target, _plan))


def _heading(findings: dict[str, Any]) -> list[str]:
    sample, rows = findings["sample"], findings["rows"]
    facts = [
        counted(rows, "row") if rows is not None else f"more than {sample['rows']:,} rows",
        counted(len(findings["columns"]), "column"),
        *([in_bytes(max(findings["bytes"], 1000))] if findings["bytes"] else []),
        *([counted(findings["files"], "file")] if findings["files"] > 1 else []),
    ]
    lines = paragraphs([f"{findings['name']}: {', '.join(facts)}"])
    if "where" in findings:
        lines += paragraphs([f"Only the rows where {findings['where']} are counted."])
    if not sample["whole"]:
        some = f"{sample['rows']:,} rows"
        where = f"{some} from {sample['places']} places" if sample["places"] > 1 else f"the first {some}"
        lines += paragraphs([f"All that follows is judged on a sample: {where}."])
    return lines


def _columns(findings: dict[str, Any]) -> list[str]:
    columns = findings["columns"]
    rows = findings["sample"]["rows"]
    cells = [
        ["column", *(visible(column["name"]) for column in columns)],
        _flush_left(["type", *(_type(column["type"]) for column in columns)]),
        _flush_left(["role", *(column["role"] for column in columns)]),
        ["nulls", *("" if (nulls := column["nulls"]) is None else _share(nulls, rows) for column in columns)],
        ["levels", *("" if (levels := column["levels"]) is None else f"{levels:,}" for column in columns)],
    ]
    return table(list(zip(*cells, strict=True)))


def _terms(findings: dict[str, Any]) -> list[str]:
    rows = [(shortened(visible(term["name"]), _TERM_WIDTH), f"{term['features']:,}") for term in findings["terms"]]
    return table([("term", "features"), *rows]) if rows else []


def _type(name: str) -> str:
    for pattern, plainer in _PLAINER_TYPES.items():
        name = re.sub(pattern, plainer, name)
    return shortened(visible(name), _NAME_WIDTH)


def _share(part: int, whole: int) -> str:
    return "0" if not part else "<0.1%" if part < whole / 1000 else f"{part / whole:.1%}"


def _remarks(findings: dict[str, Any]) -> list[str]:
    reasons: dict[str, list[str]] = {}
    for column in findings["columns"]:
        if column["reason"]:
            reasons.setdefault(column["reason"], []).append(column["name"])
    remarks = [f"Left out {listed(names)}: {reason}." for reason, names in reasons.items()]
    if findings["sorted_by"]:
        remarks.append(f"The rows look sorted or grouped by {listed(findings['sorted_by'])}.")
    elif findings["sample"]["rows"] >= JUDGED_ROWS:
        remarks.append("The rows do not look sorted.")
    return paragraphs(remarks)


def _target(findings: dict[str, Any]) -> list[str]:
    if findings["target"] is None:
        return []
    guess = ", the last column. Choose another with --target." if findings["guessed_target"] else ""
    lines = paragraphs([f"Target: {findings['target']}{guess}"])
    classes = findings["classes"] or []
    total = sum(each["rows"] for each in classes)
    shown = classes if len(classes) <= _MOST_CLASSES else sorted(classes, key=lambda c: -c["rows"])[:_MOST_CLASSES]
    rows = [(shortened(visible(c["label"]), _NAME_WIDTH), f"{c['rows']:,}", _share(c["rows"], total)) for c in shown]
    if rows:
        lines += [f"  {line}" for line in table([("class", "rows", "share"), *rows])]
    if len(shown) < len(classes):
        lines.append(f"  and {len(classes) - len(shown):,} smaller classes")
    others = {"skipped": findings["sample"]["skipped_rows"], "held out": findings["sample"]["held_out_rows"]}
    return lines + [f"  {counted(rows, 'row')} would be {fate}" for fate, rows in others.items() if rows]


def _plan(findings: dict[str, Any]) -> list[str]:
    if (plan := findings["plan"]) is None:
        return []
    method = method_of(plan["model"], plan["solver"])
    how = "online" if method.is_online else "in one pass"
    if "solver" in method.honours:
        how = f"by {method.solver}"
    return [
        f"Plan: {plan['model']} {how}, with {counted(plan['features'], 'feature')}",
        f"  about {in_bytes(plan['memory'])} of memory on {counted(plan['threads'], 'thread')}, "
        f"of a budget of {in_bytes(plan['budget'])}",
    ]


def _flush_left(cells: list[str]) -> list[str]:
    width = max(map(width_of, cells))
    return [cell + " " * (width - width_of(cell)) for cell in cells]
