"""Public data as it was published, with no option for reading it, against its known answers."""

import re

import pytest

from tests.cli.driving import answer, refusal, run

SIX_PLACES = 5e-7


def fitted_and_evaluated(data, options=""):
    fit = answer(f"fit {data} -o m {options}")
    assert fit["converged"] is not False
    return fit, answer(f"evaluate m {data}")


def test_flights(shared):
    features = "distance,sched_arr_time,carrier,origin,dest,time_hour"
    fit, results = fitted_and_evaluated(shared / "flights.parquet", f"--target 'arr_delay > 15' --features {features}")
    assert (fit["rows"], fit["skipped_rows"], fit["converged"]) == (327_346, 9_430, True)
    assert len(answer("show m")["features"]) == 163
    assert results["log_loss"] == pytest.approx(0.506125, abs=SIX_PLACES)
    assert results["baseline"]["log_loss"] == pytest.approx(0.547772, abs=SIX_PLACES)
    assert results["auc"] == pytest.approx(0.6905, abs=1e-4)


@pytest.mark.parametrize(
    ("options", "errors"),
    [("--model least-squares", (252, 308)), ("--model lda", (167, 257)), ("--alpha 0", (118, 237))],
)
def test_vowel(shared, options, errors):
    _, train = fitted_and_evaluated(shared / "esl/vowel.train", options)
    assert (train["errors"], answer(f"evaluate m {shared}/esl/vowel.test")["errors"]) == errors


def test_south_african_heart_disease(shared):
    features = "sbp,tobacco,ldl,famhist,obesity,alcohol,age"
    run(f"fit {shared}/esl/SAheart.data -o m --target chd --features {features} --alpha 0")
    shown = answer("show m")
    found = dict(zip(shown["features"], zip(shown["coef"][0], shown["std_error"][0], strict=True), strict=True))
    found["intercept"] = shown["intercept"][0], shown["intercept_std_error"][0]
    published = {
        "intercept": (-4.130, 0.964),
        "tobacco": (0.080, 0.026),
        "ldl": (0.185, 0.057),
        "famhist=Present": (0.939, 0.225),
        "age": (0.043, 0.010),
    }
    for name, figures in published.items():
        assert found[name] == pytest.approx(figures, abs=5e-4)


def test_the_messages_lead_to_the_right_evaluation_of_adult(shared):
    _, train = fitted_and_evaluated(shared / "adult/adult.data")
    assert train["log_loss"] == pytest.approx(0.316143, abs=SIX_PLACES)
    command = f"evaluate m {shared}/adult/adult.test"
    command += " " + re.search(r"--skip-rows \d+", refusal(command))[0]
    command += " " + re.search(r'--target "[^"]+"', refusal(command))[0]
    assert answer(command)["log_loss"] == pytest.approx(0.317585, abs=SIX_PLACES)


def test_bank(shared):
    _, results = fitted_and_evaluated(shared / "bank/bank.csv", "--alpha 0")
    assert 1 + sum(coef != 0 for coef in answer("show m")["coef"][0]) == 43
    assert 2 * results["rows"] * results["log_loss"] == pytest.approx(2173.651, abs=5e-4)
    assert results["auc"] == pytest.approx(0.9026, abs=1e-4)


@pytest.mark.parametrize(
    ("data", "options", "log_loss", "errors"),
    [
        ("spambase/spambase.data", "", 0.205356, None),
        ("covtype/train.csv", "", 0.6832555, 4364),  # scikit-learn at tol=1e-13 gives 0.683255502
        ("covtype/train.csv", "--model lda", None, 5289),
        ("libsvm/a9a", "", 0.322784, 4911),
        ("libsvm/heart_scale", "", 0.336564, 42),
    ],
)
def test_defaults(shared, data, options, log_loss, errors):
    _, results = fitted_and_evaluated(shared / data, options)
    assert log_loss is None or results["log_loss"] == pytest.approx(log_loss, abs=SIX_PLACES)
    assert errors in (None, results["errors"])


@pytest.mark.parametrize(("l1_ratio", "nonzeros"), [(1, 37), (0.5, 47)])
def test_spambase_with_a_sparse_penalty(shared, l1_ratio, nonzeros):
    run(f"fit {shared}/spambase/spambase.data -o m --alpha 0.01 --l1-ratio {l1_ratio}")
    assert sum(coef != 0 for coef in answer("show m")["coef"][0]) == nonzeros
