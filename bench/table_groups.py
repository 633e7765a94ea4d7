"""The groups on tables of integers, strings and times: accuracy, speed, filters and clustered errors."""

from dataclasses import replace

from bench.generators import CUSTOMER
from bench.group import FLAT, Group
from bench.jobs import Check, Job, as_released, decode, fit, peer, slow
from bench.targets import accuracy, memory_ratio, passes, peak_mb, per_row, ratio, relative_gap, speedup, time_ratio

LOSS_FLOORS = {"adult": 0.276, "bank": 0.245, "spambase": 0.145, "flights": 0.45, "covtype": 0.53, "clicks-1m": 0.445}
EBM_SECONDS = 60
ONE_MONTH = "placed >= '2025-06-01' and placed < '2025-07-01'"


def _lightgbm(workload: str, way: str = "defaults", check: Check | None = None) -> Job:
    label = {"defaults": "defaults", "early": "stopped early"}[way]
    return peer("LightGBM", label, workload, f"lightgbm_trees {way} {{data}} {{model}}", check)


def _auto(workload: str, check: Check | None = None) -> Job:
    return fit("terms auto", workload, "--terms auto", check)


def held_out_loss() -> Group:
    group = Group("Held-out log loss")
    for name, floor in LOSS_FLOORS.items():
        group.add(fit("logistic", name, check=Check.HELD_OUT))
        auto = group.add(_auto(name, Check.HELD_OUT))
        trees = [_lightgbm(name, way, Check.HELD_OUT) for way in ["defaults", "early"]]
        group.add_all(map(slow, trees) if name == "clicks-1m" else trees)
        group.add(slow(peer("EBM", "defaults", name, "ebm fit {data} {model}", Check.HELD_OUT), EBM_SECONDS))
        group.expect(f"`{name}`, `--terms auto`: held-out log loss", accuracy(auto), "≤", floor, "")
    return group


def _table(title: str, name: str, factor: float, lda_factor: float | None = None, binary: bool = True) -> Group:
    """Beside the release, LightGBM and glum, which has no softmax."""
    group = Group(title, charted=True)
    group.add(decode(name))
    lda, exact = fit("LDA", name, "--model lda"), fit("logistic", name, check=Check.OBJECTIVE)
    group.add_all([lda, as_released(lda), exact])
    others = [group.add(as_released(exact))]
    text = f"`{name}`, logistic"
    group.expect(f"{text}: speed against release 1.0.0", speedup(exact, as_released(exact)), "≥", factor)
    if binary:
        glum = group.add(slow(peer("glum", "IRLS, in memory", name, "glum_table {data}", Check.OBJECTIVE)))
        others.append(glum)
        group.expect(f"{text}: speed against glum", speedup(exact, glum), "≥", 8)
        group.expect(f"{text}: passes", passes(exact), "≤", 4, "")
        group.expect(f"{text}: peak memory", peak_mb(exact), "≤", 500, " MB")
    for other in others:
        gap = relative_gap(accuracy(exact), accuracy(other))
        group.expect(f"{text}: relative gap from the objective of {other.tool}", gap, "≤", 1e-6, "")
    if lda_factor:
        group.expect(f"`{name}`, LDA: speed against release 1.0.0", speedup(lda, as_released(lda)), "≥", lda_factor)
    group.add(slow(_lightgbm(name)))
    return group


def flights() -> Group:
    return _table("Flights in date order", "flights-10m", 2.5, lda_factor=1.5)


def adult() -> Group:
    group = _table("Census incomes", "adult-10m", 2.5, lda_factor=1.3)
    small, large = group.add_all(map(_auto, ["adult-1m", "adult-10m"]))
    trees, text = _lightgbm("adult-10m"), "`adult-10m`, `--terms auto`"
    group.expect(f"{text}: speed against LightGBM", speedup(large, trees), "≥", 2.5)
    group.expect(f"{text}: memory against LightGBM", memory_ratio(large, trees), "≤", 0.2)
    group.expect(f"{text}: memory against a tenth of the rows", memory_ratio(large, small), "≤", FLAT)
    group.expect(f"{text}: peak memory", peak_mb(large), "≤", 700, " MB")
    return group


def mixed() -> Group:
    return _table("Generated orders", "mixed", 2.5)


def covtype() -> Group:
    return _table("Forest cover, seven classes", "covtype-2m", 4, binary=False)


def floats() -> Group:
    group = Group("Plain floats beside release 1.0.0")
    for name in ["tall", "wide"]:
        for job in [fit("LDA", name, "--model lda"), fit("logistic", name, check=Check.OBJECTIVE)]:
            group.add_all([job, as_released(job)])
            group.expect(f"`{name}`, {job.label}: speed against release 1.0.0", speedup(job, as_released(job)), "≥", 1)
    return group


def rows() -> Group:
    group, sizes = Group("Filters and clustered errors"), ["mixed-small", "mixed"]
    # The small file's time is the start-up.
    whole = group.add_all(fit("LDA", name, "--model lda") for name in sizes)
    options = f'--model lda --where "{ONE_MONTH}"'
    month = group.add_all(replace(fit("LDA, one month", name, options, Check.KEPT), all_rows=False) for name in sizes)
    cost = ratio(per_row(*month), per_row(*whole))
    group.expect("`--where` keeping one month of twelve: time against the whole scan, start-up aside", cost, "≤", 0.25)
    for name in ["tall-grouped", "mixed-grouped"]:
        plain = group.add(fit("logistic, alpha 0", name, f"--alpha 0 --exclude {CUSTOMER}"))
        clustered = group.add(fit("logistic, clustered errors", name, f"--alpha 0 --group {CUSTOMER}", Check.ERRORS))
        text = f"`{name}`, clustered errors"
        # Reference levels have none.
        group.expect(f"{text}: share of the coefficients that have one", accuracy(clustered), "≥", 0.9, "")
        group.expect(f"{text}: time against the plain fit", time_ratio(clustered, plain), "≤", 1.6)
        group.expect(f"{text}: peak memory", peak_mb(clustered), "≤", 500, " MB")
    return group
