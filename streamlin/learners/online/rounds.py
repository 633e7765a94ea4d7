"""SGD and the perceptron on a cluster: in each round, groups go on from one state, and are averaged."""

from collections.abc import Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import zip_longest

from streamlin.encoding.encoder import Encoder
from streamlin.encoding.tally import Tally
from streamlin.learners.job import Job
from streamlin.learners.online.averaging import StateAverage
from streamlin.learners.online.passes import OnlineProgress, ProgressSaver, begin_pass, encoder_for, seed_of_pass
from streamlin.runners.base import unchanging
from streamlin.runners.mixing import Mixer, MixingOrder, most_strata, shuffled_stretches
from streamlin.sources import Split
from streamlin.states.moments import Moments

APPROXIMATE = (
    "On a cluster, SGD and the perceptron average the models of groups of splits, in rounds. "
    "That is approximate: one machine gives other coefficients."
)
_MOST_GROUPS = 256

Round = list[list[Split]]


def plan_rounds(splits: Sequence[Split], strata: int, shuffle: bool, seed: int) -> list[Round]:
    """Each is twice the last, first in groups and then in their length. A group has splits from all over."""
    if not shuffle:
        return [[list(splits)]]
    runs, places = shuffled_stretches(splits, strata, seed), {id(split): at for at, split in enumerate(splits)}
    layers = [[split for split in layer if split] for layer in zip_longest(*runs)]
    # The last layers lack some stretches, so each joins a whole one.
    whole = min(map(len, runs), default=0)
    for at, layer in enumerate(layers[whole:]):
        layers[at % whole] += layer
    rounds, start = [], 0
    while start < whole:
        # A short last round would count as much in the average as a long one.
        stop = 2 * start + 1 if 3 * start + 2 <= whole else whole
        count = min(stop - start, _MOST_GROUPS)
        groups = ([split for layer in layers[start + at : stop : count] for split in layer] for at in range(count))
        rounds.append([sorted(group, key=lambda split: places[id(split)]) for group in groups])
        start = stop
    return rounds


@dataclass(frozen=True)
class _Work:
    start: OnlineProgress
    encoder: Encoder
    seed: int

    def __call__(self, splits: Sequence[Split]) -> OnlineProgress:
        progress = deepcopy(self.start)
        plan = MixingOrder.of(
            splits, self.encoder.layout, progress.states[0].options.mixes_rows, self.seed, progress.strata
        )
        with closing(Mixer(plan, self.encoder)) as mixer:
            for buffer in mixer:
                progress.absorb(buffer.blocks, buffer.tally)
        for state in progress.states:
            state.flush()
        return progress


def run_remotely(job: Job, progress: OnlineProgress, saver: ProgressSaver) -> None:
    while not progress.finished:
        begin_pass(job, progress)
        seed = seed_of_pass(job, progress)
        rounds = plan_rounds(job.source.splits, most_strata(job.encoder.layout), job.options.mixes_rows, seed)
        if any(len(groups) > 1 for groups in rounds):
            job.warn(APPROXIMATE)
        for groups in rounds[progress.buffers :]:
            # Until there is a scaling to share, the groups take turns.
            while groups and progress.states[0].chain is None:
                _run_round(job, progress, groups[:1], seed)
                groups = groups[1:]
            if groups:
                _run_round(job, progress, groups, seed)
            progress.buffers += 1
            saver.note(progress)
        progress.end_pass(job)
        saver.note(progress)


def _run_round(job: Job, progress: OnlineProgress, groups: Round, seed: int) -> None:
    moments = None if progress.passes else progress.moments
    empty = moments and Moments.empty(job.encoder.layout, moments.side_limit)
    work = _Work(replace(progress, moments=empty, tally=Tally(), rows=0), encoder_for(job, progress), seed)
    blends = [StateAverage(state) for state in progress.states if len(groups) > 1]
    with unchanging(job.source), closing(job.runner.map(work, groups)) as parts:
        for part in parts:
            for blend, state in zip(blends, part.states, strict=False):
                blend.add(state)
            if moments:
                _add_moments(progress, part)
            progress.tally, progress.rows = progress.tally.merge(part.tally), progress.rows + part.rows
            job.listener.advance(part.rows)
    progress.states = tuple(blend.result() for blend in blends) or part.states


def _add_moments(progress: OnlineProgress, part: OnlineProgress) -> None:
    progress.no_moments = progress.no_moments or part.no_moments
    with progress.moments_while_they_fit():
        progress.moments = progress.moments and part.moments and progress.moments.merge(part.moments)
