"""Terms: each turns some raw columns into a named group of features. There is one module for each kind."""

from streamlin.terms.base import Term
from streamlin.terms.bins import Bins
from streamlin.terms.calendar import Calendar, TimePart
from streamlin.terms.category import Category
from streamlin.terms.curve import Curve
from streamlin.terms.expression import Formula
from streamlin.terms.hashed import Hashed
from streamlin.terms.numeric import Numeric, Vector
from streamlin.terms.primitives import Column
from streamlin.terms.product import Product
from streamlin.terms.sparse import Sparse
from streamlin.terms.tags import Tags
from streamlin.terms.words import Words

# The table of terms. A kind's name and its fields are stored in model files.
KINDS: dict[str, type[Term]] = {
    kind.kind: kind
    for kind in (
        Numeric,
        Vector,
        Category,
        Hashed,
        Calendar,
        Sparse,
        Formula,
        Curve,
        Bins,
        TimePart,
        Product,
        Words,
        Tags,
    )
}


def usual_term(column: Column) -> Term:
    """Return the term that a column gets when nothing else is asked for: that of the first kind that takes it."""
    return next(term for kind in KINDS.values() if (term := kind.usual_for(column)))
