"""The log loss of a set of rows. It answers a request for the loss and its derivatives by one pass over them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from streamlin.blocks.block import Block
from streamlin.design.layout import Layout
from streamlin.encoding.tally import Tally
from streamlin.errors import DataError
from streamlin.learners.alpha_path import FOLDS
from streamlin.learners.job import Job
from streamlin.learners.logistic.head import Head
from streamlin.learners.logistic.likelihood import Likelihood
from streamlin.runners.scan import Scanned
from streamlin.solvers.search import Evaluation, Search
from streamlin.states.base import Folds, Many, State, started
from streamlin.states.derivatives import Coefficients, Derivatives, Saturation
from streamlin.states.head_curvature import HeadCurvature
from streamlin.states.summary import Summary
from streamlin.thread_pool import ThreadPool

_PARTS, _LEAST_PART_ROWS = 4, 16_384

Start = Callable[[], State]


@dataclass(frozen=True)
class FirstPass:
    """The summary of the training rows and, for each starting point, its derivatives and its validation loss."""

    summary: Summary
    tally: Tally
    derivatives: Sequence[Derivatives]
    validation_losses: Sequence[float]


class Objective(ABC):
    """One pass serves any number of points. A validation loss is infinite unless the objective is `validating`."""

    validating = False  # whether the first fold of the rows is held out

    @abstractmethod
    def scan(self, number: int, start: Start, layout: Layout) -> Scanned:
        """Make the pass of this number, and gather the state that `start` makes."""

    def first_pass(
        self,
        layout: Layout,
        summarise: Callable[[], Summary],
        starts: Sequence[Coefficients],
        differentiate: Callable[[Coefficients], Derivatives],
    ) -> FirstPass:
        """Summarise the rows and differentiate at each start, given the functions that make those empty states."""
        requests: list[Start] = [summarise, *(partial(differentiate, start) for start in starts)]
        (summary, *derivatives), losses, tally = self._gather(1, layout, requests, starts)
        return FirstPass(summary.settled(), tally, derivatives, losses)

    def evaluate(
        self,
        number: int,
        likelihood: Likelihood,
        searches: Sequence[Search],
        order: int,
        expected: Tally,
        hessian_share: float = 1.0,
    ) -> list[tuple[Evaluation, float]]:
        """Return the derivatives up to `order`, and the validation loss, at the trial point of each search."""
        trials = [likelihood.coefficients(search.trial) for search in searches]
        requests: list[Start] = [
            partial(Derivatives.empty, trial, order, hessian_share=hessian_share, seed=number) for trial in trials
        ]
        if likelihood.extremes.present:
            for search, trial in zip(searches, trials, strict=True):
                best = trial if search.point is None else likelihood.coefficients(search.point)
                requests.append(partial(Saturation.empty, trial, best))
        states, losses, tally = self._gather(number, likelihood.layout, requests, trials)
        derivatives = states[: len(trials)]
        saturations = states[len(trials) :] or [None] * len(trials)
        _check_unchanged(number, likelihood, derivatives[0], tally, expected)
        return list(zip(map(likelihood.evaluation, derivatives, saturations), losses, strict=True))

    def evaluate_with_head(
        self, number: int, head: Head, search: Search, with_curvature: bool, expected: Tally
    ) -> tuple[Evaluation, float]:
        """Return the gradient, perhaps a two-level Hessian, and the validation loss, at the search's trial point."""
        likelihood = head.likelihood
        trial = likelihood.coefficients(search.trial)
        requests: list[Start] = [partial(Derivatives.empty, trial, 1)]
        if with_curvature:
            requests.append(partial(HeadCurvature.empty, trial, head.places, head.has_dense, head.stride))
        (derivatives, *curvatures), losses, tally = self._gather(number, likelihood.layout, requests, [trial])
        _check_unchanged(number, likelihood, derivatives, tally, expected)
        hessian = head.hessian(curvatures[0]) if with_curvature else None
        return replace(likelihood.evaluation(derivatives), approximate_hessian=hessian), losses[0]

    def _gather(
        self, number: int, layout: Layout, requests: Sequence[Start], points: Sequence[Coefficients]
    ) -> tuple[Sequence[Any], list[float], Tally]:
        """Return the requested states of the training rows, and each point's mean loss on the validation rows."""
        training = partial(started, Many, requests)
        if not self.validating:
            scanned = self.scan(number, training, layout)
            return scanned.state.parts, [np.inf] * len(points), scanned.tally
        validation = partial(started, Many, [partial(Derivatives.empty, point, order=0) for point in points])
        scanned = self.scan(number, partial(started, Folds, [validation, training]), layout)
        validated, trained = scanned.state.parts
        if not all(each.weight for each in validated.parts):
            raise DataError("There are too few rows to choose --alpha by validation. Give a number.")
        return trained.parts, [each.loss / each.weight for each in validated.parts], scanned.tally


def _check_unchanged(number: int, likelihood: Likelihood, found: Derivatives, tally: Tally, expected: Tally) -> None:
    if tally != expected or found.at.layout.width != likelihood.layout.width or not found.has_every_class:
        raise DataError(
            f"The data changed between passes: the first had {expected.used:,} usable rows, and pass "
            f"{number} has {tally.used:,}, or other levels. Fit a copy that stays as it is."
        )


@dataclass(frozen=True)
class JobObjective(Objective):
    """The log loss of a job's training rows, which every pass reads again."""

    job: Job
    earlier_passes: int = 0  # that the job has made for other purposes
    validating: bool = False

    def scan(self, number: int, start: Start, layout: Layout) -> Scanned:
        encoder = replace(self.job.encoder, layout=layout, folds=FOLDS if self.validating else 0, with_groups=False)
        if self.earlier_passes + number > 1:  # The first pass has shown every row to the observer.
            encoder = replace(encoder, observer=None)
        return self.job.scan(f"Pass {self.earlier_passes + number}", start, encoder)


@dataclass(frozen=True)
class BlockObjective(Objective):
    """The log loss of rows in memory."""

    block: Block
    threads: int = 1

    @cached_property
    def _parts(self) -> list[Block]:
        """Their number does not depend on the threads, so neither does any sum."""
        rows = len(self.block)
        least = max(_LEAST_PART_ROWS // max(len(self.block.layout.classes) - 1, 1), 8 * self.block.layout.width)
        count = _PARTS if rows >= _PARTS * least else 1
        return [self.block.slice(rows * part // count, rows * (part + 1) // count) for part in range(count)]

    def scan(self, number: int, start: Start, layout: Layout) -> Scanned:
        def absorb(part: Block) -> Scanned:
            state = start()
            state.update(part)
            return Scanned(state, Tally(len(part)))

        with ThreadPool(min(self.threads, len(self._parts))) as pool:
            return reduce(Scanned.merge, pool.map(absorb, self._parts))
