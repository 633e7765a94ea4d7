"""Making the rows behind a chain count for less, which leaves its predictions as they are."""

import math

import numpy as np

from streamlin.kernels import online, perceptron, sgd
from streamlin.learners.online.chain import Chain

_WEIGHTS = [online.CLOCK, online.WEIGHT, online.LOSS, online.WITHHELD]
_COUNTS = [online.STEPS, online.ROWS, online.FAR_ROWS, online.REPEATS]
_FEWEST_ROWS, _FEATURES_A_ROW = 256, 32


def rows_between_fadings(half_life: float, features: int) -> int:
    """Fading visits every feature, so it is done now and then. In between, new rows get growing weights instead."""
    return math.ceil(min(max(half_life / 8, _FEWEST_ROWS, features / _FEATURES_A_ROW), 2 * half_life))


def fade(chain: Chain, share: float, settings: np.ndarray) -> None:
    """Leave the chain as if every weight so far had been `share` times as large."""
    _rescale(chain, settings, weights=share, roots=share, area=share, perceptron_steps=share)


def forget_repeats(chain: Chain, share: float, settings: np.ndarray) -> None:
    """Leave the chain as if it had come to the same coefficients in this share of its steps."""
    area = share if chain.is_perceptron else share**1.5
    _rescale(chain, settings, weights=share, roots=math.sqrt(share), area=area, perceptron_steps=1.0)
    chain.counters[_COUNTS] = np.ceil(share * chain.counters[_COUNTS])


def _rescale(
    chain: Chain, settings: np.ndarray, *, weights: float, roots: float, area: float, perceptron_steps: float
) -> None:
    """Multiply the weights, the roots of SGD's squared gradients, the averages' area, and the perceptron's steps."""
    for positions, table, latest in chain.settled_parts(settings):
        planes = chain.tail_planes(table)
        if chain.is_perceptron:
            planes *= perceptron_steps
        else:
            reach = table[:, online.REACH, None]
            # The part of the stiffness that does not shrink with the pull now holds the coefficient where it is.
            held = (1 - weights) * settings[online.TAIL_OFFSET] * reach + (roots - weights) * planes[:, :, sgd.ROOT]
            planes[:, :, sgd.PULL] *= weights
            planes[:, :, sgd.PULL] += latest * reach * held / settings[online.TAIL_RATE]
            planes[:, :, sgd.ROOT] *= roots
        planes[:, :, online.AVERAGE] *= area
        table[:, online.SETTLED] *= area
        table[:, online.SUM : online.SQUARES + 1] *= weights
        chain.table[positions] = table
    head, rates = chain.head, chain.rates
    if chain.is_perceptron:
        head[:, [perceptron.COEF, perceptron.CUT, online.AVERAGE]] *= perceptron_steps
    else:
        held = (1 - weights) * settings[online.OFFSET] + (roots - weights) * rates[:, sgd.GRADIENTS_ROOT, None]
        head[:, sgd.PULL] = weights * head[:, sgd.PULL] + head[:, sgd.COEF] * held / settings[online.RATE]
        rates[:, sgd.GRADIENTS] *= roots**2
        rates[:, sgd.GRADIENTS_ROOT] *= roots
    head[:, online.AVERAGE] *= area
    rates[:, sgd.BORN] *= area
    chain.counters[online.AREA] *= area
    chain.counters[_WEIGHTS] *= weights
    chain.by_class *= weights
