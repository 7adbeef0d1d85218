"""A check on real data must not go missing from CI without a word."""

import pytest

from tests.support import shared_data


@pytest.mark.parametrize(
    ("ci", "data", "outcome"),
    [
        ("1", "beside the clone", pytest.fail),
        ("1", "named", pytest.fail),
        ("1", "nowhere", pytest.skip),
        ("", "beside the clone", pytest.skip),
        ("", "named", pytest.skip),
    ],
)
def test_a_missing_data_set_fails_where_ci_has_data(tmp_path, monkeypatch, ci, data, outcome):
    monkeypatch.setenv("CI", ci)
    monkeypatch.delenv("EDGECOUNT_DATA", raising=False)
    if data == "named":
        monkeypatch.setenv("EDGECOUNT_DATA", str(tmp_path))
    if data == "beside the clone":
        (tmp_path / "shared").mkdir()
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception)) as raised:
        shared_data("absent", tmp_path / "shared")
    assert raised.type is outcome.Exception
