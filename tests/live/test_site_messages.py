"""msgspec's errors are reworded from their text, which a new version of it may change."""

import pytest

from edgecount.live.site_file import read_site
from edgecount.runtime.errors import SiteError

SITE = '[bundles.b]\npath = "b"\n[[cameras]]\nname = "door"\n'


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("", "cameras #1 ('door'): missing key 'source'"),
        ('source = "a"\nobject = 1', "cameras #1 ('door'): unknown key 'object'"),
        ('source = "a"\nzones = {}', "cameras #1 ('door'), zones: Expected a list, got a table"),
        ('source = "a"\n[[mqtt]]', "mqtt: Expected a table, got a list"),
    ],
)
def test_a_fault_is_told_in_tomls_words(tmp_path, rest, message):
    (path := tmp_path / "site.toml").write_text(SITE + rest)
    with pytest.raises(SiteError) as raised:
        read_site(path)
    assert str(raised.value) == f"{path}: {message}"
