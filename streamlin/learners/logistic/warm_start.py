"""The model of --init as the start of an exact fit, whose data may lack some of its levels and have others."""

from dataclasses import replace

import numpy as np

from streamlin.design.layout import Layout
from streamlin.learners.job import Job
from streamlin.learners.logistic.objective import FirstPass
from streamlin.learners.rehashing import moves
from streamlin.states.derivatives import Coefficients


def earlier_start(job: Job, seen: Layout, most_width: float) -> Coefficients | None:
    """Return None if the rows that have been `seen` show a class that the model lacks."""
    if job.earlier is None or not set(seen.classes) <= set(job.earlier.model.layout.classes):
        return None
    model = job.earlier.model
    start = Coefficients(model.layout, model.centre, model.theta)
    if model.layout.terms != job.design.terms:
        layout, places = moves(model.layout, job.design)
        theta = np.zeros((layout.width, model.theta.shape[1]))
        theta[places] = model.theta
        start = Coefficients(layout, model.centre, theta)
    if start.layout.width <= most_width:
        return start
    layout, kept = _shared(start.layout, seen)
    return Coefficients(layout, start.centre, start.theta[kept])


def within_the_data(first: FirstPass) -> FirstPass:
    """Drop the features that only the start has. No row has them, so no other sum changes."""
    found = first.summary.layout
    if any(set(each.at.layout.classes) != set(found.classes) for each in first.derivatives):
        return replace(first, derivatives=[], validation_losses=[])
    derivatives = []
    for each in first.derivatives:
        layout, kept = _shared(each.at.layout, found)
        derivatives.append(
            replace(
                each,
                at=Coefficients(layout, each.at.centre, each.at.theta[kept]),
                gradient=None if each.gradient is None else each.gradient[kept],
                half_grams=None if each.half_grams is None else each.half_grams.take(kept, 1).take(kept, 2),
            )
        )
    return replace(first, derivatives=derivatives)


def _shared(layout: Layout, other: Layout) -> tuple[Layout, np.ndarray]:
    """Return the layout with only the features that the other has too, and their positions in it."""
    keys = [index for index, key in enumerate(layout.keys) if key[2] in other.groups.get(key[:2], ())]
    stop = min(layout.sparse_stop, other.sparse_stop)
    shared = replace(
        layout, keys=tuple(layout.keys[index] for index in keys), sparse_first=other.sparse_first, sparse_stop=stop
    )
    return shared, np.concatenate([np.arange(shared.keys_start), layout.keys_start + np.array(keys, np.intp)])
