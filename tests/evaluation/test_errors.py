import numpy as np
import pytest
from scipy.signal import lfilter

from edgecount.evaluation.errors import Errors, Tolerance
from edgecount.runtime.errors import UsageError


def errors(predicted, true, tolerance="10%", pictures=None):
    pictures = np.arange(len(true)) if pictures is None else pictures
    return Errors.of(
        np.array(predicted, float), np.array(true), pictures, Tolerance.parse(tolerance)
    )


def test_the_figures():
    found = errors([11, 16, 0.4, 30], [10, 20, 0, 30])
    assert (found.mae, found.percent, found.bias) == pytest.approx((1.35, 9, -0.65))
    assert found.within_tolerance == 0.75
    assert errors([11, 16, 0.4, 30], [10, 20, 0, 30], "0").within_tolerance == 0.5
    assert errors([11, 16], [10, 20], "4").within_tolerance == 1
    nothing = errors([1, 0], [0, 0])
    assert (nothing.percent, nothing.mae_interval) == (None, None)


@pytest.mark.parametrize("text", ["0.1", "-3", "ten", "", "nan%"])
def test_an_ambiguous_tolerance_is_refused(text):
    with pytest.raises(UsageError, match="like 10%"):
        Tolerance.parse(text)


@pytest.mark.parametrize("likeness", [0, 0.7])
def test_the_interval_holds_the_true_error_though_neighbours_are_alike(likeness):
    noise = np.random.default_rng(0).normal(0, 2 * np.sqrt(1 - likeness**2), (400, 60))
    runs = lfilter([1], [1, -likeness], noise)[:, 20:]
    found = [errors(20 + run, [20] * 40) for run in runs]
    mae = 2 * np.sqrt(2 / np.pi)
    for name, true in (("mae", mae), ("percent", 5 * mae), ("bias", 0)):
        low, high = np.transpose([getattr(each, f"{name}_interval") for each in found])
        assert 0.88 <= np.mean((low <= true) & (true <= high)) < 0.99


def test_classes_of_one_picture_are_no_more_evidence_than_one():
    predicted, true = [11, 16, 33, 30, 7], [10, 20, 30, 30, 9]
    twice = errors(predicted * 2, true * 2, pictures=np.tile(np.arange(5), 2))
    assert twice.mae_interval == pytest.approx(errors(predicted, true).mae_interval)
