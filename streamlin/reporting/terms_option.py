"""The option --terms as text to paste into a shell."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence

from streamlin.reporting.typesetting import WIDTH, visible, width_of
from streamlin.terms.base import Term
from streamlin.terms.syntax import Name, parse, quoted_name

# The text up to a comma or colon that is in no quoted name or level.
_PIECE = re.compile(r"""(?:`[^`]*`|'[^']*'|"[^"]*"|[^,:])+[,:]?\s*""")
_SPACES = re.compile(r"""(`[^`]*`|'[^']*'|"[^"]*")|\s+""")
_INDENT = "  "


def terms_option_lines(text: str) -> list[str]:
    """Lines break only inside the shell's quotes, and only where the grammar of terms allows a space."""
    pieces = _PIECE.findall(_SPACES.sub(lambda found: found[1] or " ", text))
    pieces = [visible(piece).replace("'", """'"'"'""") for piece in pieces]
    if len(pieces) == 1:
        return [f"{_INDENT}--terms {shlex.quote(visible(text))}"]
    lines = [f"{_INDENT}--terms '"]
    for unbroken in _unbroken(pieces):
        if width_of(lines[-1] + unbroken) >= WIDTH:
            lines[-1] = lines[-1].rstrip()
            lines.append(2 * _INDENT)
        lines[-1] += unbroken
    lines[-1] += "'"
    return lines


def _unbroken(pieces: Sequence[str]) -> list[str]:
    """Keep the arguments of a call and the factors of a product together, if they fit on a line."""
    joined: list[str] = []
    for piece in pieces:
        is_unfinished = joined and (joined[-1].endswith(":") or joined[-1].count("(") > joined[-1].count(")"))
        if is_unfinished and width_of(2 * _INDENT + joined[-1] + piece) < WIDTH:
            joined[-1] += piece
        else:
            joined.append(piece)
    return joined


def text_of(terms: Sequence[Term], written: str = "") -> str:
    """Return what --terms needs to build these terms.

    A plain column is implied, unless another term replaces it or `written` has it, since --features may leave it out.
    """
    bare = {node.name.lower() for node in parse(written) if isinstance(node, Name)} if written else set()
    readers = Counter(term.columns[0].name for term in terms if len({column.name for column in term.columns}) == 1)

    def is_implied(term: Term) -> bool:
        name = term.columns[0].name
        return term.text == quoted_name(name) and readers[name] == 1 and name.lower() not in bare

    return ", ".join(term.text for term in terms if not is_implied(term))
