"""The parts of an HTML page that needs no other file, no network and no script. Users' text is escaped here."""

import base64
import html
from collections.abc import Iterable, Sequence
from importlib.util import find_spec

from streamlin.errors import UsageError
from streamlin.files import PathLike, replacing
from streamlin.reporting.typesetting import visible
from streamlin.terms.primitives import Level

HEADING_WIDTH = 16
POSITIVE, NEGATIVE = "#2166ac", "#d95f02"
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_CSS = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; background: #f4f6f8; margin: 0 auto;
  max-width: 1160px; padding: 28px 20px; overflow-wrap: anywhere }
h1 { font-size: 26px; margin: 0 0 4px } h2 { font-size: 17px; margin: 0 }
p { margin: 2px 0 12px; color: #566170 } section p { font-size: 13px }
.warning { color: #664d03; background: #fff3cd; border-radius: 8px; padding: 8px 14px }
.figures { display: flex; flex-wrap: wrap; gap: 16px; margin: 18px 0 16px }
.figures div { flex: 1 1 140px; color: #566170; font-size: 13px }
.figures b { display: block; font-size: 28px; color: #1c2430 }
.panels { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(440px, 100%), 1fr)); gap: 16px;
  grid-auto-flow: dense }
section, .figures div { background: #fff; border: 1px solid #e1e5ea; border-radius: 8px; padding: 16px 18px }
section { overflow-x: auto; break-inside: avoid } img { width: 100% }
table { border-collapse: collapse; width: 100%; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: 3px 6px; text-align: right; white-space: nowrap } th { font-weight: 600 }
thead th { color: #566170; border-bottom: 1px solid #e1e5ea }
th:first-child { text-align: left; white-space: normal; min-width: 3em } tbody th { font-weight: 400 }
thead th:first-child { white-space: nowrap }
.matrix td { border: 2px solid #fff; padding: 5px 4px } .matrix td, .matrix th + th { text-align: center }
.few { table-layout: fixed } .few th { white-space: normal } .few td { padding: 10px 4px }
table + h2 { margin-top: 24px }
.bar { width: 30% } .bar div { border-radius: 2px }
.wide { grid-column: 1 / -1 } a { color: #2166ac; text-decoration: none }
header { margin-top: 30px } header h2 { font-size: 21px }
h2:has(small) { display: flex; flex-wrap: wrap; justify-content: space-between; align-items: baseline; gap: 0 12px }
h2 small { font-size: 13px; font-weight: 400; color: #566170 } .shapes td:last-child { color: #7d93ad }
"""


def require_matplotlib() -> None:
    if find_spec("matplotlib") is None:
        raise UsageError("--report needs Matplotlib. Install the extra: pip install 'streamlin[report]'.")


def write_page(
    path: PathLike,
    title: str,
    account: str,
    warnings: Iterable[str],
    figures: Iterable[tuple[str, str, str]],
    parts: Iterable[str],
) -> None:
    """Each of `figures` is a name, a value and a remark. Only `parts` are HTML already."""
    lines = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escaped(title)}</title><style>{_CSS}</style></head><body>",
        f"<h1>{escaped(title)}</h1><p>{escaped(account)}</p>",
        *(f'<p class="warning">{escaped(message)}</p>' for message in warnings),
        '<div class="figures">',
        *(f"<div>{escaped(name)}<b>{escaped(value)}</b>{escaped(remark)}</div>" for name, value, remark in figures),
        "</div>",
        *parts,
        "</body></html>",
    ]
    with replacing(path) as unfinished:
        unfinished.write_text("\n".join(lines) + "\n", encoding="utf-8")


def escaped(value: Level) -> str:
    return html.escape(visible(value))


def titled(title: str, note: str, content: str = "", aside: str = "") -> str:
    small = f"<small>{escaped(aside)}</small>" if aside else ""
    return f"<h2>{escaped(title)}{small}</h2><p>{escaped(note)}</p>{content}"


def panel(content: str, is_wide: bool = False, anchor: str = "") -> str:
    attributes = (' class="wide"' if is_wide else "") + (f' id="{anchor}"' if anchor else "")
    return f"<section{attributes}>{content}</section>"


def part(panels: Iterable[str], title: str = "", note: str = "") -> str:
    """Lay out a run of panels in a grid, under a heading if it has a title."""
    heading = f"<header>{titled(title, note)}</header>" if title else ""
    return heading + '<div class="panels">' + "\n".join(panels) + "</div>"


def image(description: str, svg: bytes) -> str:
    return f'<img alt="{escaped(description)}" src="data:image/svg+xml;base64,{base64.b64encode(svg).decode()}">'


def table(head: Sequence[str], rows: Iterable[str], kind: str = "") -> str:
    top = "".join(f"<th>{escaped(name)}</th>" for name in head)
    return f'<table class="{kind}"><thead><tr>{top}</tr></thead><tbody>{"".join(rows)}</tbody></table>'


def text_table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the heading, and the first column names the others."""
    return table(rows[0], [row(name, cells(*texts)) for name, *texts in rows[1:]])


def row(name: Level, other_cells: str, anchor: str = "") -> str:
    label = f'<a href="#{anchor}">{escaped(name)}</a>' if anchor else escaped(name)
    return f"<tr><th>{label}</th>{other_cells}</tr>"


def cells(*texts: str) -> str:
    return "".join(f"<td>{escaped(text)}</td>" for text in texts)


def bar_cell(start: float, length: float, colour: str = POSITIVE) -> str:
    """`start` and `length` are shares of the cell's width."""
    style = f"margin-left:{start:.1%};width:{length:.1%};height:11px;background:{colour}"
    return f'<td class="bar" style="min-width:80px"><div style="{style}"></div></td>'
