"""The groups on click logs and text: a million features, words, and one row at a time."""

from dataclasses import replace

from bench.group import FLAT, Group
from bench.jobs import SKLEARN, STREAMLIN, Check, Job, as_released, fit, peer, sgd, slow
from bench.targets import accuracy, at_least, converged, difference, distance, memory_ratio, peak_mb, ratio, speedup

# The default tolerance, below which no distance needs to be told from 0.
NEGLIGIBLE_DISTANCE = 0.01
LONG_FIT_SECONDS = 400


def _vowpal_wabbit(workload: str, way: str) -> Job:
    return peer("Vowpal Wabbit", "SGD, cached", workload, f"vowpal_wabbit {way} {{vw_cache}} {{model}}", Check.HELD_OUT)


def clicks_exact() -> Group:
    group, name = Group("A million features, exactly"), "clicks-1m"
    # At the default tolerance, which grows with the features, the fit would stop sooner.
    twenty = group.add(fit("logistic, 20 passes", name, "--passes 20 --tol 0.01", Check.SPARSE_DISTANCE))
    default = group.add(fit("logistic", name, check=Check.SPARSE_DISTANCE))
    # A fit that is stopped short has a distance worth reporting.
    eight = group.add(fit("logistic, 8 passes", name, "--passes 8", Check.SPARSE_DISTANCE))
    released = group.add(slow(as_released(default), LONG_FIT_SECONDS))
    group.expect(f"`{name}`, 20 passes: standard errors from the optimum", accuracy(twenty), "≤", 0.5, "")
    group.expect(f"`{name}`, logistic: speed against release 1.0.0", speedup(default, released), "≥", 2.5)
    for job in [eight, twenty, default]:
        understated = ratio(accuracy(job), at_least(distance(job), NEGLIGIBLE_DISTANCE))
        group.expect(f"`{name}`, {job.label}: true distance against the reported one", understated, "≤", 1.5)
    return group


def clicks_terms() -> Group:
    group, name = Group("Ten million clicks"), "clicks"
    exact, per_term = group.add_all(
        replace(fit(label, name, options, Check.HELD_OUT), time_limit=LONG_FIT_SECONDS)
        for label, options in [("logistic", ""), ("logistic, alpha per-term", "--alpha per-term")]
    )
    for job in [exact, per_term]:
        group.expect(f"`{name}`, {job.label}: converged", converged(job), "≥", 1, "")
        group.expect(f"`{name}`, {job.label}: peak memory", peak_mb(job), "≤", 1000, " MB")
    for other, whose in [(sgd(name, Check.HELD_OUT), "SGD's"), (_vowpal_wabbit(name, "hashed"), "Vowpal Wabbit's")]:
        gap = difference(accuracy(per_term), accuracy(group.add(other)))
        group.expect(f"`{name}`, `--alpha per-term`: held-out log loss less {whose}", gap, "≤", 0, "")
    return group


def text() -> Group:
    group, words = Group("Text", charted=True), "--terms words(text)"
    small = group.add(fit("SGD", "documents-500k", f"{words} --solver sgd --passes 1"))
    ours = group.add(fit("SGD", "documents", f"{words} --solver sgd --passes 1", Check.HELD_OUT))
    command = "sklearn_text fit {data} {model}"
    theirs = group.add(slow(peer(SKLEARN, "HashingVectorizer, partial_fit", "documents", command, Check.HELD_OUT)))
    group.add(_vowpal_wabbit("documents", "words"))
    group.expect("`documents`, SGD: speed against scikit-learn", speedup(ours, theirs), "≥", 3)
    group.expect("`documents`, SGD: memory against a quarter of the rows", memory_ratio(ours, small), "≤", FLAT)
    intents = group.add(fit("logistic", "banking77", words, Check.HELD_OUT_ACCURACY))
    group.expect("`banking77`: held-out accuracy", accuracy(intents), "≥", 0.89, "")
    group.expect("`banking77`: peak memory", peak_mb(intents), "≤", 700, " MB")
    return group


def one_row() -> Group:
    group = Group("One row at a time (seconds include setting up)")

    def call(tool: str, label: str, name: str, columns: str) -> Job:
        command = f"one_row {name} {{data}} {columns}"
        job = peer(tool, f"{label}, {columns} columns", "clicks-small", command, Check.CALL)
        return group.add(replace(job, time_limit=LONG_FIT_SECONDS))

    floor = accuracy(call(SKLEARN, "score an encoded row", "sklearn_score", "four"))
    score = accuracy(call(STREAMLIN, "score a dict", "streamlin_score", "four"))
    group.expect("Scoring a dict of four columns: time against scikit-learn's call", ratio(score, floor), "≤", 1)
    for columns in ["four", "all"]:
        learn = accuracy(call(STREAMLIN, "score and learn", "streamlin_learn", columns))
        call("River", "score and learn", "river_learn", columns)
        group.expect(
            f"Scoring and learning {columns} columns of a click: time against it", ratio(learn, floor), "≤", 10
        )
    return group
