import shutil

import pytest
from msgspec.structs import replace

from edgecount.models.checkpoint import load_source
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.errors import CheckpointError


def test_a_bundle_holds_no_path_of_the_workstation(competing, small_objects):
    assert Bundle.open(competing).manifest.source.model == small_objects.name
    for file in competing.iterdir():
        assert str(small_objects.parent).encode() not in file.read_bytes()


def test_the_workstation_finds_it_and_another_machine_asks(
    competing, small_objects, tmp_path, monkeypatch
):
    source = Bundle.open(competing).manifest.source
    monkeypatch.chdir(tmp_path)
    (tmp_path / source.model).write_text("another file of that name")
    assert load_source(source, None).source == source

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
    with pytest.raises(CheckpointError, match=f"{source.model}: .*--model"):
        load_source(source, None)
    assert load_source(source, str(small_objects)).source == source
    of_an_older_bundle = replace(source, model=str(small_objects))
    assert load_source(of_an_older_bundle, None).source == source
    shutil.copy(small_objects, tmp_path / source.model)
    assert load_source(source, None).source == source
