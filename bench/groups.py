"""The list of all groups, and those on generated floats and online learning."""

from dataclasses import replace

from bench import sparse_groups, table_groups
from bench.group import FLAT, Group
from bench.jobs import SKLEARN, Check, Job, decode, fit, imports, peer, sgd, slow, streamlin
from bench.targets import (
    accuracy,
    difference,
    file_mb,
    memory_ratio,
    passes,
    peak_mb,
    per_row,
    ratio,
    speedup,
    time_ratio,
)
from bench.workloads import FORMATS


def lda(workload: str) -> Job:
    return fit("LDA", workload, "--model lda", Check.LDA)


def least_squares(workload: str) -> Job:
    return fit("least squares", workload, "--model least-squares", Check.LEAST_SQUARES)


def logistic(workload: str) -> Job:
    return fit("logistic", workload, check=Check.DISTANCE)


def newton_pass(workload: str) -> Job:
    return fit("logistic, one pass", workload, "--passes 1", Check.DISTANCE)


def perceptron(workload: str, check: Check | None = Check.EXCESS_ERRORS) -> Job:
    return fit("perceptron", workload, "--model perceptron --passes 1", check)


def with_options(job: Job, note: str, *options: str) -> Job:
    return replace(job, label=f"{job.label}, {note}", arguments=job.arguments + options)


def sklearn_logistic(workload: str, solver: str, tolerance: float) -> Job:
    command = f"sklearn_logistic {{data}} {solver} {tolerance}"
    return slow(peer(SKLEARN, f"{solver}, in memory", workload, command, Check.DISTANCE))


def start_up() -> Group:
    group = Group("Start-up")
    light, heavy = group.add_all(map(imports, ["numpy, click", "numba, pyarrow.parquet"]))
    usage = group.add(streamlin("--help", None, "--help"))
    group.expect("`--help`: time against importing NumPy and Click", time_ratio(usage, light), "≤", 2)
    for small in group.add_all([lda("tall-small"), logistic("tall-small")]):
        text = f"Small fit, {small.label}: time against importing Numba and PyArrow"
        group.expect(text, time_ratio(small, heavy), "≤", 2.5)
    first = group.add(replace(fit("logistic, first run", "tall-small", check=Check.COMPILE_NOTICE), cold=True))
    group.expect("A first run says that it is compiling", accuracy(first), "≥", 1, " notice")
    return group


def one_pass() -> Group:
    group = Group("LDA and least squares")
    for name, classes in [("tall", 2), ("wide", 10)]:
        group.add(decode(name))
        ours = group.add_all([lda(name), least_squares(name)])
        loop = group.add(peer("NumPy", "Gram loop", name, f"numpy_gram {{data}} {classes}", Check.LEAST_SQUARES))
        for job in ours:
            group.expect(f"`{name}`, {job.label}: speed against the NumPy loop", speedup(job, loop), "≥", 1.5)
    theirs = group.add(slow(peer(SKLEARN, "LDA, in memory", "tall", "sklearn_lda {data}", Check.LDA)))
    for job in [lda("tall"), least_squares("tall")]:
        group.expect(f"`tall`, {job.label}: speed against scikit-learn's LDA", speedup(job, theirs), "≥", 10)
        group.expect(f"`tall`, {job.label}: peak memory", peak_mb(job), "≤", 500, " MB")
    return group


def exact_logistic() -> Group:
    group = Group("Exact logistic regression", charted=True)
    for name in ["tall", "sorted"]:
        full, single = group.add_all([logistic(name), newton_pass(name)])
        group.expect(f"`{name}`: standard errors from the optimum", accuracy(full), "≤", 0.01, "")
        group.expect(f"`{name}`: passes", passes(full), "≤", 3, "")
        group.expect(f"`{name}`: peak memory", peak_mb(full), "≤", 500, " MB")
        group.expect(f"`{name}`, `--passes 1`: standard errors from the optimum", accuracy(single), "≤", 1, "")
    glum = group.add(slow(peer("glum", "IRLS, in memory", "tall", "glum_logistic {data}", Check.DISTANCE)))
    group.add(sklearn_logistic("tall", "newton-cholesky", 1e-6))
    group.add(slow(peer("dask-ml", "L-BFGS, in memory", "tall", "dask_ml_logistic {data}", Check.DISTANCE)))
    group.expect("`tall`: speed against glum", speedup(logistic("tall"), glum), "≥", 4)
    group.expect("`tall`: memory against glum", memory_ratio(logistic("tall"), glum), "≤", 0.1)
    return group


def softmax() -> Group:
    group = Group("Softmax regression")
    ours = group.add(logistic("wide"))
    # newton-cholesky would form a Hessian of 2,570 columns from every row at each step.
    theirs = group.add_all(sklearn_logistic("wide", solver, 2e-6) for solver in ["lbfgs", "newton-cg"])
    group.expect("`wide`: standard errors from the optimum", accuracy(ours), "≤", 1, "")
    text = "`wide`: speed against scikit-learn's fastest solver that ends within 1 standard error"
    group.expect(text, speedup(ours, *theirs, within=1), "≥", 2)
    return group


def penalty_path() -> Group:
    group = Group("Choosing the penalty")
    single, path = group.add_all([logistic("tall"), fit("logistic, alpha auto", "tall", "--alpha auto")])
    group.expect("`--alpha auto`: passes against one fit", ratio(passes(path), passes(single)), "≤", 3)
    return group


def online() -> Group:
    group = Group("One pass of online learning")
    for ours, model, factor in [(sgd("tall"), "sgd", 3), (perceptron("tall"), "perceptron", 2)]:
        theirs = peer(SKLEARN, f"{ours.label}, partial_fit", "tall", f"sklearn_online {{data}} {model}", ours.check)
        group.add_all([ours, theirs])
        group.expect(f"`tall`, {ours.label}: speed against scikit-learn", speedup(ours, theirs), "≥", factor)
    group.add(peer("Vowpal Wabbit", "SGD, cached", "tall", "vowpal_wabbit dense {vw_cache}", Check.EXCESS_LOSS))
    for name, limit in [("tall", 1e-5), ("sorted", 1e-3)]:
        group.expect(f"`{name}`, SGD: excess log loss", accuracy(group.add(sgd(name))), "≤", limit, "")
    return group


def clicks() -> Group:
    group = Group("Millions of levels", charted=True)
    group.add(decode("clicks"))
    ours = group.add(sgd("clicks", Check.HELD_OUT))
    command = "vowpal_wabbit hashed {vw_cache} {model}"
    theirs = group.add(peer("Vowpal Wabbit", "SGD, cached", "clicks", command, Check.HELD_OUT))
    # Enough passes to fill the optimiser's history, after which its memory is constant.
    lbfgs = group.add(fit("L-BFGS, 12 passes", "clicks", "--solver lbfgs --passes 12", Check.HELD_OUT))
    group.expect("`clicks`, SGD: speed against Vowpal Wabbit", speedup(ours, theirs), "≥", 2)
    gap = difference(accuracy(ours), accuracy(theirs))
    group.expect("`clicks`, SGD: held-out log loss less Vowpal Wabbit's", gap, "≤", 0, "")
    alike = group.add(with_options(ours, "22 bits", "--hash-bits", "22"))
    text, gap = "`clicks`, SGD with Vowpal Wabbit's 22 hash bits", difference(accuracy(alike), accuracy(theirs))
    group.expect(f"{text}: speed against it", speedup(alike, theirs), "≥", 2)
    group.expect(f"{text}: held-out log loss less its", gap, "≤", 0, "")
    for job in [ours, lbfgs]:
        group.expect(f"`clicks`, {job.label}: peak memory", peak_mb(job), "≤", 1000, " MB")
    return group


def predict() -> Group:
    group = Group("Prediction")
    # This fit leaves the model that the next job reads.
    group.add(logistic("tall-small"))
    ours = group.add(streamlin("predict", "tall", "predict {model} {data} -o {scratch}/ours.parquet"))
    command = "decode_and_write {data} {scratch}/floor.parquet"
    floor = group.add(peer("PyArrow", "decode and write", "tall", command))
    group.expect("`predict`: time against decoding and writing its output", time_ratio(ours, floor), "≤", 1.5)
    return group


def layouts() -> Group:
    group = Group("Parquet as others write it")
    for method in [lda, logistic]:
        many, giant = group.add_all(map(method, ["tall", "tall-giant"]))
        group.expect(f"One giant row group, {many.label}: time against many", time_ratio(giant, many), "≤", 1.5)
        group.expect(f"One giant row group, {many.label}: peak memory", peak_mb(giant), "≤", 500, " MB")
    sizes = ["tall-defaults-2m", "tall-defaults"]
    cost = ratio(per_row(*group.add_all(map(lda, sizes))), per_row(*group.add_all(map(decode, sizes))))
    group.expect("PyArrow's default encoding, LDA: a further row against its decoding", cost, "≤", 1.2)
    return group


def formats() -> Group:
    group = Group("Other formats")
    for name in FORMATS:
        small, large = group.add_all(replace(lda(f"{name}-{size}"), check=None) for size in ["1x", "10x"])
        group.expect(f"`{name}`, LDA: memory at 10× the rows", memory_ratio(large, small), "≤", FLAT)
    parse = group.add(peer("PyArrow", "streaming parse", "csv-10x", "parse_csv {data}"))
    group.expect("`csv`, LDA: time against PyArrow's parse", time_ratio(lda("csv-10x"), parse), "≤", 1.5)
    return group


def budget() -> Group:
    group, name = Group("A budget of 500 MB"), "tall-50m"
    models = [lda(name), least_squares(name), logistic(name), sgd(name, None), perceptron(name, None)]
    models.append(fit("linear", name, "--model linear --target x0"))
    jobs = group.add_all(with_options(job, "500 MB", "--memory", "500MB") for job in models)
    group.expect("`--memory 500MB`: size of the file", file_mb(jobs[0]), "≥", 5000, " MB")
    for model, job in zip(models, jobs, strict=True):
        group.expect(f"`--memory 500MB`, {model.label}: peak memory", peak_mb(job), "≤", 500, " MB")
    return group


def threads() -> Group:
    group = Group("One thread and two")
    for method, label in [(lda, "LDA"), (newton_pass, "a Newton pass")]:
        one, two = (
            group.add_all(with_options(method(name), note, "--threads", count) for name in ["tall", "tall-50m"])
            for count, note in [("1", "1 thread"), ("2", "2 threads")]
        )
        gain = ratio(per_row(*one), per_row(*two))
        group.expect(f"Two threads, {label}: speed against one, for each further row", gain, "≥", 1.7)
    return group


def growth() -> Group:
    group, sizes = Group("From 1M to 100M rows"), ["tall", "tall-100m"]
    floor = per_row(*group.add_all(map(decode, sizes)))
    smallest = group.add(lda("tall-1m"))
    for method, label, limit in [(lda, "LDA", 1.5), (newton_pass, "A Newton pass", 2)]:
        cost = ratio(per_row(*group.add_all(map(method, sizes))), floor)
        group.expect(f"{label}: a further row against its decoding", cost, "≤", limit)
    group.expect("1M to 10M rows, LDA: memory", memory_ratio(lda("tall"), smallest), "≤", FLAT)
    for method in [lda, logistic]:
        small, large = group.add_all(map(method, sizes))
        group.expect(f"10M to 100M rows, {small.label}: time", time_ratio(large, small), "≤", 10)
        group.expect(f"10M to 100M rows, {small.label}: memory", memory_ratio(large, small), "≤", FLAT)
    return group


def dask() -> Group:
    group = Group("Two Dask workers (memory is the client's alone)")
    ways = [("2 workers", "--scheduler", "{scheduler}"), ("2 threads", "--threads", "2")]
    for method, label in [(lda, "LDA"), (newton_pass, "a Newton pass")]:
        # The small file's time is the start-up. It runs first, so the workers load their kernels then.
        workers, local = (
            group.add_all(with_options(method(name), *way) for name in ["tall-small", "tall-100m"]) for way in ways
        )
        text = f"Two Dask workers, {label} on 100M rows: time against two threads, start-up aside"
        group.expect(text, ratio(per_row(*workers), per_row(*local)), "≤", 1.3)
    return group


# The chart keeps this order. Groups that share a large file are neighbours, so that it enters the page cache once.
GROUPS = {
    "flights": table_groups.flights(),
    "adult": table_groups.adult(),
    "covtype": table_groups.covtype(),
    "mixed": table_groups.mixed(),
    "rows": table_groups.rows(),
    "accuracy": table_groups.held_out_loss(),
    "text": sparse_groups.text(),
    "one-row": sparse_groups.one_row(),
    "floats": table_groups.floats(),
    "one-pass": one_pass(),
    "logistic": exact_logistic(),
    "softmax": softmax(),
    "online": online(),
    "clicks": clicks(),
    "clicks-terms": sparse_groups.clicks_terms(),
    "clicks-exact": sparse_groups.clicks_exact(),
    "path": penalty_path(),
    "predict": predict(),
    "layouts": layouts(),
    "formats": formats(),
    "budget": budget(),
    "threads": threads(),
    "growth": growth(),
    "dask": dask(),
    "start-up": start_up(),
}
