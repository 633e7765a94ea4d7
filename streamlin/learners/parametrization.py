"""Which coefficients a fit may move, and how the penalty measures them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from streamlin.design.layout import Group, Layout
from streamlin.design.naming import is_scaled, names_at, public_positions, reference_positions
from streamlin.options import FitOptions
from streamlin.solvers.cholesky import ILL_CONDITIONED, Factor
from streamlin.states.moments import Moments
from streamlin.states.summary import Summary
from streamlin.terms.base import MISSING
from streamlin.terms.curve import Curve
from streamlin.terms.levels import level_order
from streamlin.terms.product import Product
from streamlin.wording import listed

_ROUNDING = 4 * np.finfo(float).eps
# The tail is summed about 0, so a variance below this share of the mean square is rounding.
_TAIL_ROUNDING = 1e-11


def deviations(layout: Layout, centre: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Return each coordinate's standard deviation, exactly 0 for a constant, from sums about the centre."""
    means, mean_squares = sums / squares[0], squares / squares[0]
    variances, noise = mean_squares - means**2, _TAIL_ROUNDING * mean_squares
    noise[1 : 1 + layout.dense] += (_ROUNDING * centre) ** 2
    return np.sqrt(np.where(variances > noise, variances, 0))


def constant_warnings(layout: Layout, positions: Iterable[int]) -> list[str]:
    names = names_at(layout, positions)
    return [f"Constant, so given coefficient 0: {listed(names)}."] if names else []


def constant_within_classes(squares: np.ndarray, class_sums: np.ndarray) -> np.ndarray:
    """Tell for each coordinate whether the class means account for all of its sum of squares."""
    seen = class_sums[:, class_sums[0] > 0]
    return squares - seen**2 @ (1 / seen[0]) <= _TAIL_ROUNDING * squares


def chosen_references(layout: Layout) -> list[int]:
    """Return the positions of the levels that `reference=` names, which are held at zero under any penalty."""
    positions = []
    for term in layout.terms:
        if term.chosen_reference is not None:
            levels = layout.groups.get((term.name, "level"), Group())
            if term.chosen_reference in levels:
                positions.append(levels[term.chosen_reference])
    return positions


def _references_with_every_class(layout: Layout, usual: list[int], class_sums: np.ndarray) -> list[int]:
    """Against a level that lacks a class no log-odds are finite, so it gives way, unless `reference=` names it."""
    references = set(usual)
    lacking = {position for position in usual if not class_sums[position].all()} - set(chosen_references(layout))
    for (name, _), levels in layout.groups.items() if lacking else ():
        if isinstance(layout.terms_by_name[name], Product) or lacking.isdisjoint(levels.values()):
            continue
        if whole := [level for level, position in levels.items() if class_sums[position].all()]:
            references = references.difference(levels.values()) | {levels[min(whole, key=level_order)]}
    return sorted(references)


def _grid_positions(layout: Layout, smooth_only: bool) -> list[int]:
    """Return the positions of the knots and cells of curves and products, which exist even where no row falls."""
    positions: list[int] = []
    for (name, part), levels in layout.groups.items():
        term = layout.terms_by_name[name]
        is_smooth = any(isinstance(factor, Curve) for factor in term.simple_terms)
        if part != MISSING and (is_smooth or (isinstance(term, Product) and not smooth_only)):
            positions += levels.values()
    return positions


@dataclass(frozen=True)
class Parametrization:
    """A linear map from the free coefficients, in raw units and in the order of their columns, to theta."""

    layout: Layout
    spread: np.ndarray  # the standard deviation of every coordinate
    free: np.ndarray  # positions; the intercept's comes first
    sizes: np.ndarray  # the penalty acts on coefficient × size
    # Without an intercept theta[0] is intercept_row @ coefficients, which cancels the centring.
    intercept_row: np.ndarray | None
    constants: np.ndarray  # the positions of the constant columns
    # Where the layout is compact: the full one, by which features are named, and each coordinate's position there.
    named_by: tuple[Layout, np.ndarray] | None = None

    @classmethod
    def of(cls, moments: Moments | Summary, options: FitOptions, penalised: bool, per_term: bool = False) -> Self:
        """Free all but the constant columns and, without a penalty, the first level of each category.

        Under per-term penalties every knot is free, since one without rows gets a value from its neighbours.
        """
        layout = moments.layout
        spread = deviations(layout, moments.centre, moments.sums, moments.squares)
        centres = np.zeros(layout.width)
        centres[1 : 1 + layout.dense] = moments.centre
        positions = public_positions(layout)
        references = chosen_references(layout) if penalised else reference_positions(layout)
        if options.method.fits_log_loss and not penalised:
            references = _references_with_every_class(layout, references, moments.class_sums)
        can_move = spread > 0
        if per_term:
            can_move[_grid_positions(layout, smooth_only=True)] = True
        if options.intercept or penalised:
            positions = positions[~np.isin(positions, references)]
        else:
            # A first level is needed unless the rest determine it, so it goes last, where that shows.
            positions = positions[np.argsort(np.isin(positions, references), kind="stable")]
        if not options.intercept:
            can_move |= centres + moments.sums / moments.weight != 0
        varies = can_move[positions]
        free = np.concatenate([[0], positions[varies]]) if options.intercept else positions[varies]
        sizes = np.where(is_scaled(layout) & (spread > 0) & options.standardize, spread, 1.0)
        sizes[0] = 0
        return cls(layout, spread, free, sizes[free], None if options.intercept else centres[free], positions[~varies])

    def without(self, dropped: np.ndarray) -> Self:
        intercept_row = None if self.intercept_row is None else self.intercept_row[~dropped]
        return replace(self, free=self.free[~dropped], sizes=self.sizes[~dropped], intercept_row=intercept_row)

    def theta(self, coefficients: np.ndarray) -> np.ndarray:
        theta = np.zeros((self.layout.width, coefficients.shape[1]))
        theta[self.free] = coefficients
        if self.intercept_row is not None:
            theta[0] = self.intercept_row @ coefficients
        return theta

    def free_sums(self, sums: np.ndarray) -> np.ndarray:
        """Turn sums by coordinate, such as a gradient, into sums by free coefficient. It is `theta` transposed."""
        if self.intercept_row is None:
            return sums[self.free]
        return sums[self.free] + np.multiply.outer(self.intercept_row, sums[0])

    def gram(self, gram: np.ndarray) -> np.ndarray:
        if self.intercept_row is None:
            return gram[np.ix_(self.free, self.free)]
        return self.free_sums(self.free_sums(gram).T)

    def over_scores(self, half_grams: np.ndarray, mixes: np.ndarray, scale: float = 1.0) -> np.ndarray:
        """Return the sum of mix mixᵀ ⊗ gram, with the free coefficients of one score and then those of the next."""
        grams = np.array([self.gram(half + half.T) for half in half_grams])
        blocks = np.tensordot(scale * mixes[:, :, None] * mixes[:, None, :], grams, (0, 0))
        return blocks.transpose(0, 2, 1, 3).reshape(2 * (len(blocks) * len(self.free),))

    def std_error(self, root: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """Return the errors of the raw coefficients, NaN where they are fixed, from the covariance rootᵀ root."""
        errors = np.full(self.layout.width, np.nan)
        errors[self.free] = np.sqrt(np.einsum("ij,ij->j", root, root))
        if self.intercept_row is None:
            raw = np.zeros(self.layout.width)
            raw[0], raw[1 : 1 + len(centre)] = 1, -centre
            errors[0] = np.linalg.norm(root @ raw[self.free])
        return np.where(errors > 0, errors, np.nan)

    def named(self, positions: Iterable[int]) -> str:
        if self.named_by is None:
            return listed(names_at(self.layout, positions))
        layout, places = self.named_by
        return listed(names_at(layout, places[list(positions)]))

    def leak_warnings(self, squares: np.ndarray, class_sums: np.ndarray) -> list[str]:
        perfect = np.flatnonzero(constant_within_classes(squares, class_sums) & (self.spread > 0))
        if not len(perfect):
            return []
        return [
            f"Perfect predictor: {self.named(perfect)} varies between classes and not within them. Check for a leak."
        ]

    def warnings(self, factored: Factor | None = None) -> list[str]:
        """Warn of constant columns and, given the factor of the free ones' Gram matrix, collinear ones."""
        # Hash buckets, sparse indices, knots and cells that no row uses are no news.
        constants = self.constants[(self.constants <= self.layout.dense) | (self.constants >= self.layout.keys_start)]
        if grid := _grid_positions(self.layout, smooth_only=False):
            constants = constants[~np.isin(constants, grid)]
        messages = constant_warnings(self.layout, constants)
        if factored is None:
            return messages
        references = reference_positions(self.layout)
        if dependent := [position for position in self.free[factored.dependent] if position not in references]:
            messages.append(
                f"Collinear with earlier columns, or too ill-conditioned to tell apart from them, so given "
                f"coefficient 0: {self.named(dependent)}."
            )
        if len(nearly := self.free[factored.inflation > ILL_CONDITIONED]):
            digits = max(round(15 - np.log10(factored.inflation.max())), 1)
            messages.append(
                f"Ill-conditioned: earlier columns nearly determine {self.named(nearly)}, so coefficients may "
                f"have only {digits} correct digits. Leave some out, or add a penalty."
            )
        return messages
