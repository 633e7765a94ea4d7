"""How right a finished job's answer is. None of this is timed."""

import json
from pathlib import Path
from typing import Any

from bench.jobs import STREAMLIN, Check, Job
from bench.oracle import loss_and_error_rate, moments_of, optimum_of
from bench.process import Finished, run_python
from bench.sparse_oracle import sparse_distance, sparse_optimum_of
from bench.vw_cache import vw_cache
from bench.workloads import Store

TIME_LIMIT = 600
SAME_ROWS = {"sorted": "tall", "tall-giant": "tall", "tall-defaults": "tall"}


def _reference(job: Job, store: Store) -> Path:
    return store.path(SAME_ROWS.get(job.workload, job.workload))


def _held_out(job: Job, store: Store) -> Path:
    name = f"{job.workload}-heldout"
    return vw_cache(store, name, scaled_as=job.workload) if job.needs("vw_cache") else store.path(name)


def prepare_check(job: Job, store: Store) -> None:
    """Writes what `accuracy` will need beside the data."""
    match job.check:
        case Check.HELD_OUT | Check.HELD_OUT_ACCURACY:
            _held_out(job, store)
        case Check.SPARSE_DISTANCE:
            sparse_optimum_of(_reference(job, store))
        case Check.LDA | Check.LEAST_SQUARES:
            moments_of(_reference(job, store))
        case Check.DISTANCE | Check.EXCESS_LOSS | Check.EXCESS_ERRORS:
            optimum_of(_reference(job, store))


def accuracy(job: Job, store: Store, finished: Finished, model: Path, env: dict[str, str]) -> float:
    def ask(*arguments: object) -> dict[str, Any]:
        return json.loads(run_python(["-m", *map(str, arguments)], TIME_LIMIT, env).stdout)

    ours = job.tool == STREAMLIN
    match job.check:
        case Check.COMPILE_NOTICE:
            return float("compil" in finished.stderr.lower())
        case Check.OBJECTIVE:
            return json.loads(finished.stdout)["objective"]
        case Check.CALL:
            return json.loads(finished.stdout)["microseconds"]
        case Check.KEPT:
            return json.loads(finished.stdout)["rows"] / store.rows(job.workload)
        case Check.ERRORS:
            errors = ask(STREAMLIN, "show", model, "--json").get("std_error", [[None]])[0]
            return sum(map(bool, errors)) / len(errors)
        case Check.SPARSE_DISTANCE:
            return sparse_distance(_reference(job, store), ask(STREAMLIN, "show", model, "--json"))
        case Check.HELD_OUT | Check.HELD_OUT_ACCURACY:
            data, figure = _held_out(job, store), "log_loss" if job.check is Check.HELD_OUT else "accuracy"
            if ours:
                return ask(STREAMLIN, "evaluate", model, data, "--json")[figure]
            return ask(job.arguments[1], "evaluate", data, model)[figure]

    answer = ask(STREAMLIN, "show", model, "--json") if ours else json.loads(finished.stdout)
    path = _reference(job, store)
    moments = moments_of(path)
    theta = moments.theta(answer["coef"], answer["intercept"])
    if job.check is Check.LDA:
        return moments.relative_error(theta, moments.lda())
    if job.check is Check.LEAST_SQUARES:
        return moments.relative_error(theta, moments.least_squares())
    optimum = optimum_of(path)
    if job.check is Check.DISTANCE:
        return optimum.standard_errors(theta)
    loss, errors = loss_and_error_rate(path, moments, theta) - optimum.loss_and_error_rate
    return float(loss if job.check is Check.EXCESS_LOSS else errors)
