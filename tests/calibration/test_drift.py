import pytest

from edgecount.calibration.drift import Case, Drift


def test_drift_is_absolute_and_keeps_a_margin():
    drift = Drift.between([100, 100, 200], [104, 96, 200])
    assert drift.share == pytest.approx(0.02)
    assert drift.keeps(0.04) and not drift.keeps(0.021)


@pytest.mark.parametrize(("bottles", "keeps"), [(20.4, True), (15, False)])
def test_a_class_in_heaps_hides_no_other(tmp_path, bottles, keeps):
    # Half an apple is too little to judge by.
    counts = [("screws", 1000, 1001), ("bottles", 20, bottles), ("apples", 0.5, 0.7)] * 2
    names, expected, found = zip(*counts, strict=True)
    drift = Drift.by_class([Case(tmp_path, name) for name in names], expected, found)
    assert drift.share < 0.01 and drift.keeps(0.03) == keeps
    assert str(drift).endswith(f"{abs(bottles - 20) / 20:.1%} for bottles")
