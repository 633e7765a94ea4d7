from dataclasses import replace

from streamlin.terms import usual_term


def terms_of(columns):
    """The usual term of each column. A column of the kind "hashed" stands for a hashed category."""
    return tuple(
        usual_term(replace(column, kind="category")).hashed() if column.kind == "hashed" else usual_term(column)
        for column in columns
    )
