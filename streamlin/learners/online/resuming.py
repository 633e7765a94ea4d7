"""An online state as a model file keeps it, and the state that goes on from a model."""

from copy import deepcopy
from dataclasses import fields

import numpy as np

from streamlin.design.layout import Layout
from streamlin.kernels import online, perceptron, sgd
from streamlin.kernels.tiles import aligned_zeros
from streamlin.learners.online.chain import Chain, table_fields
from streamlin.learners.online.fading import forget_repeats
from streamlin.learners.online.scaling import Scaling
from streamlin.learners.online.state import Online
from streamlin.model.fitted import Fitted
from streamlin.model.steps import Steps
from streamlin.options import FitOptions

# With more coefficients than this, the steps are kept in single precision, which is far finer than their noise.
_WIDE = 1 << 14
_SUMS = slice(online.SUM, online.SQUARES + 1)
# The largest value of a feature is taken to be this many standard deviations, where no row has told it.
_REACH_DEVIATIONS = 4.0


def steps_of(state: Online, layout: Layout) -> Steps:
    """Return a copy of what the steps need, in the positions of `layout`, which has the state's features."""
    chain, scaling = state.started
    positions = chain.seen()
    places = state.layout.positions_in(layout)[positions]
    positions = positions[np.argsort(places)]
    settings, is_wide = state.settings(), len(positions) * chain.outputs > _WIDE
    settled, reach, planes = [np.zeros(0, np.float32)], [np.zeros(0, np.float32)], []
    for _, table, _ in chain.settled_parts(settings, positions) if is_wide else [(0, chain.table[positions], 0)]:
        settled.append(table[:, online.SETTLED].copy())
        reach.append(table[:, online.REACH].copy())
        planes.append(_single(chain.tail_planes(table)) if is_wide else chain.tail_planes(table).copy())
    seen = np.zeros(layout.width, bool)
    seen[places] = True
    return Steps(
        scaling=deepcopy({each.name: getattr(scaling, each.name) for each in fields(scaling)}),
        chain=deepcopy({each.name: getattr(chain, each.name) for each in fields(chain) if each.name != "table"}),
        met=state.met,
        seen=np.packbits(seen),
        settled=_once_if_equal(np.concatenate(settled)),
        reach=_once_if_equal(np.concatenate(reach)),
        planes=np.concatenate(planes),
        dense_sums=chain.table[: 1 + layout.dense, _SUMS].copy(),
        weight=state.first_pass_so_far[0],
        unfaded=state.unfaded,
    )


def _single(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32 if np.abs(values).max() < 1e30 else np.float64)


def _once_if_equal(values: np.ndarray) -> np.ndarray:
    return values[:1].copy() if (values == values[:1]).all() else values


def resumed(model: Fitted, options: FitOptions) -> Online:
    """Return a state that goes on from the model, and shares no array with it."""
    if model.steps is None:
        return _from_coefficients(model, options)
    steps, layout = model.steps, model.layout
    table = aligned_zeros(layout.width, table_fields(len(steps.met)))
    chain = Chain(**deepcopy(steps.chain), table=table)
    seen = np.flatnonzero(np.unpackbits(steps.seen, count=layout.width))
    table[seen, online.SETTLED], table[seen, online.REACH] = steps.settled, steps.reach
    chain.tail_planes(table)[seen] = steps.planes
    assert model.means is not None
    weight, means = chain.counters[online.WEIGHT], model.means[seen]
    table[seen, online.SUM], table[seen, online.SQUARES] = weight * means, weight * (model.spread[seen] ** 2 + means**2)
    table[: 1 + layout.dense, _SUMS] = steps.dense_sums
    scaling = Scaling(**deepcopy(steps.scaling))
    state = Online(model.options, layout, scaling=scaling, chain=chain, met=steps.met, unfaded=steps.unfaded)
    if options.half_life != model.options.half_life:
        state.catch_up()
    # The earlier rows must count as often as the new ones will, whatever number of passes they were given.
    passes = options.passes or 1
    if model.report.passes != passes:
        state.first_pass = steps.weight, 0.0
        forget_repeats(chain, passes * steps.weight / weight, state.settings())
        state.first_pass = None
    state.options, state.repeated = options, (passes - 1) * steps.weight
    return state


def _from_coefficients(model: Fitted, options: FitOptions) -> Online:
    """Return a chain that stands at the model's coefficients, with steps as short as its rows would have left them."""
    layout, rows = model.layout, model.report.rows
    dense = slice(1, 1 + layout.dense)
    has_tail = model.spread > 0
    has_tail[: dense.stop] = False
    # Without the means, a feature's variance stands in for its mean square, as it nearly is for a level.
    means = model.spread**2 if model.means is None else model.means
    squares = np.where(has_tail, model.spread**2 + means**2, 0.0)
    scaling = Scaling.given(layout, options, model.centre, model.spread[dense], float(np.minimum(squares, 1).sum()))
    chain = Chain.empty(not options.method.fits_log_loss, scaling.width, layout.width, len(layout.classes))
    state = Online(options, layout, scaling=scaling, chain=chain, met=layout.classes)
    if options.half_life is not None:
        rows = min(rows, round(options.half_life / np.log(2)))
    chain.counters[[online.STEPS, online.CLOCK, online.ROWS, online.WEIGHT]] = rows
    chain.counters[online.LOSS] = rows * (model.report.progressive_loss or model.report.objective or 0.0)
    chain.counters[online.AREA] = area = rows if chain.is_perceptron else 2 / 3 * rows**1.5
    chain.by_class[:] = rows * model.class_shares[:, None]

    table, planes = chain.table, chain.tail_planes(chain.table)
    reach = np.where(has_tail, np.maximum(_REACH_DEVIATIONS * model.spread, 1), 0.0)
    reach[layout.keys_start :] = np.where(model.spread <= 0.5, has_tail, reach)[layout.keys_start :]
    table[:, online.REACH], table[has_tail, online.SETTLED] = reach, area
    table[has_tail, online.SUM], table[:, online.SQUARES] = rows * means[has_tail], rows * squares
    head, tail = scaling.scaled_coefficients(model.theta).T, np.where(has_tail[:, None], model.theta, 0.0)
    chain.head[:, online.AVERAGE], planes[:, :, online.AVERAGE] = area * head, area * tail
    if chain.is_perceptron:
        chain.head[:, perceptron.COEF], planes[:, :, perceptron.COEF] = head, tail
        # The coefficients have already had the L1 penalty of the earlier rows, so none of it is still due.
        due = (options.learning_rate or 1.0) * options.penalty.at(rows).l1 * rows
        chain.head[:, perceptron.CUT], planes[:, :, perceptron.CUT] = -due * np.sign(head), -due * np.sign(tail)
        return state

    settings, shares = state.settings(), model.class_shares[-chain.outputs :]
    gradients = rows * shares * (1 - shares)
    chain.rates[:, sgd.GRADIENTS], chain.rates[:, sgd.GRADIENTS_ROOT] = gradients, np.sqrt(gradients)
    penalty = max(settings[online.LEAST_PENALTY], settings[online.ALPHA] * rows)
    l1, l2 = penalty * settings[online.L1], penalty * settings[online.L2]
    stiffness = (settings[online.OFFSET] + np.sqrt(gradients)[:, None]) / settings[online.RATE]
    chain.head[:, sgd.COEF] = head
    chain.head[:, sgd.PULL] = head * (stiffness + l2 * scaling.units**2) + l1 * scaling.units * np.sign(head)
    planes[:, :, sgd.ROOT] = roots = np.sqrt(np.outer(squares, gradients))
    stiffness = reach[:, None] * (settings[online.TAIL_OFFSET] * reach[:, None] + roots) / settings[online.TAIL_RATE]
    planes[:, :, sgd.PULL] = tail * (stiffness + l2) + l1 * np.sign(tail)
    return state
