"""Products with the features of a candidate term, without building them.

Each of the term's levels has a constant, a curve or a surface. A row's level is −1 where it has no value. A number is
given by the knot on its left and the fraction of the way to the next; both arrays are empty where there is no number.
"""

from numpy import ndarray

from streamlin.kernels.jit import f8, i4, i8, kernel, reads, writes

_GRID = (reads(i4), reads(i4), reads(f8), reads(i4), reads(f8), i8)


@kernel(*_GRID, reads(f8), reads(f8), writes(f8, 2), writes(f8, 3))
def add_grid_sums(
    levels: ndarray,
    first_lefts: ndarray,
    first_fractions: ndarray,
    second_lefts: ndarray,
    second_fractions: ndarray,
    second_knots: int,
    residuals: ndarray,
    curvatures: ndarray,
    gradient: ndarray,
    upper_hessian: ndarray,
) -> None:
    """The sums are indexed by level and then by knot, or by pair of knots."""
    for row in range(len(levels)):
        level = levels[row]
        if level < 0:
            continue
        residual = residuals[row]
        curvature = curvatures[row]
        if len(second_lefts):
            corner = first_lefts[row] * second_knots + second_lefts[row]
            corners = (corner, corner + 1, corner + second_knots, corner + second_knots + 1)
            s = first_fractions[row]
            t = second_fractions[row]
            hats = ((1 - s) * (1 - t), (1 - s) * t, s * (1 - t), s * t)
            for i in range(4):
                gradient[level, corners[i]] += hats[i] * residual
                for j in range(i, 4):
                    upper_hessian[level, corners[i], corners[j]] += hats[i] * hats[j] * curvature
        elif len(first_lefts):
            left = first_lefts[row]
            s = first_fractions[row]
            gradient[level, left] += (1 - s) * residual
            gradient[level, left + 1] += s * residual
            upper_hessian[level, left, left] += (1 - s) * (1 - s) * curvature
            upper_hessian[level, left, left + 1] += (1 - s) * s * curvature
            upper_hessian[level, left + 1, left + 1] += s * s * curvature
        else:
            gradient[level, 0] += residual
            upper_hessian[level, 0, 0] += curvature


@kernel(*_GRID, reads(f8, 2), writes(f8))
def grid_scores(
    levels: ndarray,
    first_lefts: ndarray,
    first_fractions: ndarray,
    second_lefts: ndarray,
    second_fractions: ndarray,
    second_knots: int,
    heights: ndarray,
    out: ndarray,
) -> None:
    for row in range(len(levels)):
        level = levels[row]
        if level < 0:
            out[row] = 0.0
        elif len(second_lefts):
            near = first_lefts[row] * second_knots + second_lefts[row]
            far = near + second_knots
            s = first_fractions[row]
            t = second_fractions[row]
            out[row] = (1 - s) * ((1 - t) * heights[level, near] + t * heights[level, near + 1]) + s * (
                (1 - t) * heights[level, far] + t * heights[level, far + 1]
            )
        elif len(first_lefts):
            s = first_fractions[row]
            out[row] = (1 - s) * heights[level, first_lefts[row]] + s * heights[level, first_lefts[row] + 1]
        else:
            out[row] = heights[level, 0]
