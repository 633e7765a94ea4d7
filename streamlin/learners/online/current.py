"""The coefficients that an online state has now, for a few features, at a cost that does not grow with the rest."""

from contextlib import suppress
from functools import lru_cache

import numpy as np

from streamlin.design.layout import Layout
from streamlin.errors import DataError
from streamlin.learners.online import solution
from streamlin.learners.online.state import Online
from streamlin.options import FitOptions
from streamlin.terms.base import MISSING


class CurrentCoefficients:
    """They give the probabilities and decisions of `solution.solve`, until the state learns another row."""

    def __init__(self, state: Online, latest: np.ndarray | None = None) -> None:
        """`latest` has the positions of the last row. Only its keys can have been on in every row."""
        self._state, layout = state, state.layout
        chain, scaling = state.started
        self.centre = np.where(np.isnan(scaling.centre), 0.0, scaling.centre)
        self._ranks = [state.met.index(label) for label in sorted(layout.classes)]
        self._references: dict[tuple[str, str], int] = {}
        self._always: list[int] = []
        if state.options.intercept:
            self._references = _references(layout, state.options)
            keys = np.arange(layout.keys_start, layout.width) if latest is None else latest[latest >= layout.keys_start]
            always = solution.is_always_one(*solution.means_and_spread(chain, keys))
            self._always = np.unique(keys[always]).tolist() if always.any() else []

    def at(self, positions: list[int]) -> np.ndarray:
        """Return the rows of theta for the constant, the dense columns and then these positions of the tail."""
        first = 1 + self._state.layout.dense
        wanted = [*range(first), *positions, *self._always, *self._references.values()]
        theta = solution.theta_at(self._state, self._ranks, np.array(wanted, np.intp))
        stop = len(wanted) - len(self._references)
        if self._references:
            self._zero_references(theta, wanted[:stop])
        if self._always:
            theta[0] += theta[first + len(positions) : stop].sum(axis=0)
            theta[np.isin(wanted, self._always)] = 0
        return theta[: first + len(positions)]

    def _zero_references(self, theta: np.ndarray, positions: list[int]) -> None:
        """The rows of `theta` after those of `positions` belong to the references."""
        layout = self._state.layout
        baselines = dict(zip(self._references, theta[len(positions) :], strict=True))
        theta[0] += theta[len(positions) :].sum(axis=0)
        for row, position in enumerate(positions):
            if position < layout.keys_start:
                continue
            term, part, _ = layout.keys[position - layout.keys_start]
            if part == MISSING:
                theta[row] -= sum(baseline for (name, _), baseline in baselines.items() if name == term)
            elif (term, part) in baselines:
                theta[row] -= baselines[term, part]


@lru_cache(maxsize=4)
def _references(layout: Layout, options: FitOptions) -> dict[tuple[str, str], int]:
    """Return the position of the reference level by term and part."""
    found = {}
    for term, part in solution.parts_with_references(layout, options):
        levels = layout.groups[term.name, part]
        with suppress(DataError):  # A chosen reference may be still to come.
            found[term.name, part] = levels[term.reference_level(levels)]
    return found
