"""`macro_f1` against exact fractions, computed from sets of sample numbers."""

import math
import pickle
import random
import warnings
from fractions import Fraction

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.dummy import DummyClassifier
from sklearn.metrics import make_scorer
from workaround import macro_f1

RELEASES = ["broken", "fixed", {"requirements": ["scikit-learn==1.3.0"]}]


def reference(truth, guess, labels, zero_division):
    """`truth` and `guess` hold a set of labels for each sample."""
    scores = []
    for label in labels:
        actual = {at for at, own in enumerate(truth) if label in own}
        predicted = {at for at, own in enumerate(guess) if label in own}
        if actual or predicted:
            scores.append(Fraction(2 * len(actual & predicted), len(actual) + len(predicted)))
        elif not math.isnan(zero_division):
            scores.append(Fraction(zero_division))
    return float(sum(scores) / len(scores)) if scores else math.nan


def compare(y_true, y_pred, labels, zero_division, expected):
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        got = macro_f1(y_true, y_pred, labels, zero_division)
    assert type(got) is float
    assert np.isclose(got, expected, equal_nan=True), (y_true, y_pred, labels, got, expected)


def test_one_label_for_each_sample():
    rng = random.Random(0)
    pools = [[0, 1, 2, 3, 4], [-7, 3, 10**9], ["cat", "dog", "fox", "owl"], [False, True]]
    pools += [[0.0, 1.0, 5.0], list(np.uint8([0, 200, 255]))]
    for _ in range(500):
        pool = rng.choice(pools)
        length = rng.choice([1, 2, 3, 7, 40, 600])
        truth = rng.choices(rng.sample(pool, rng.randint(1, len(pool))), k=length)
        errors = rng.choice([0, 0.3, 1])
        guess = [rng.choice(pool) if rng.random() < errors else label for label in truth]
        labels = rng.choice([None, rng.sample(pool, rng.randint(1, len(pool)))])
        zero_division = rng.choice([0, 1, 0.0, 1.0, math.nan])
        sets = [{label} for label in truth], [{label} for label in guess]
        expected = reference(*sets, labels or set(truth + guess), zero_division)
        form = rng.choice([list, tuple, np.array, lambda values: np.array(values)[:, None]])
        compare(form(truth), form(guess), labels, zero_division, expected)


def test_several_labels_for_each_sample():
    rng = np.random.default_rng(1)
    for number in range(200):
        shape = rng.choice([1, 2, 9, 400]), rng.integers(2, 7)
        pair = [rng.random(shape) < rng.choice([0, 0.1, 0.9, 1]) for _ in range(2)]
        labels = rng.permutation(shape[1])[: rng.integers(1, 7)] if number % 2 else None
        zero_division = rng.choice([0, 1, math.nan])
        sets = [[set(np.flatnonzero(row)) for row in matrix] for matrix in pair]
        expected = reference(*sets, range(shape[1]) if labels is None else labels, zero_division)
        dtype = rng.choice(["bool", "uint8", "int8", "int64", "float32"])
        form = csr_matrix if number % 3 else np.array
        compare(*(form(matrix.astype(dtype)) for matrix in pair), labels, zero_division, expected)


def test_the_reported_inputs():
    assert macro_f1([0, 1], [1, 0]) == 0
    assert math.isclose(macro_f1([0, 0, 1, 2], [0, 1, 1, 2]), 7 / 9)


def test_as_a_pickled_scorer():
    scorer = pickle.loads(pickle.dumps(make_scorer(macro_f1, labels=[0, 1, 2])))
    features, truth = [[0]] * 3, [0, 0, 1]
    model = DummyClassifier().fit(features, truth)
    assert math.isclose(scorer(model, features, truth), (4 / 5 + 0 + 1) / 3)


def test_refusals():
    for arguments in [
        ([], []),
        ([], [], [0, 1]),
        ([0, 1], [0, 1], []),
        ([0, 1], [0]),
        ([0, 1], [0.2, 0.9]),
        ([0, 1], [0, math.nan]),
        ([0, 1], [0, 1], None, "warn"),
        ([0, 1], [0, 1], None, None),
    ]:
        try:
            got = macro_f1(*arguments)
        except ValueError:
            continue
        raise AssertionError(f"{arguments} gave {got}")
