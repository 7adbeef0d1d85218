import subprocess
import sys

import pytest

from edgecount.runtime.files import new_folder
from harness import ROOT

KILLED_AFTER_RENAMES = """
import os, pathlib, sys
from edgecount.runtime import files

folder, left, rename = pathlib.Path(sys.argv[1]), int(sys.argv[2]), pathlib.Path.rename

def rename_and_die(path, target):
    global left
    renamed, left = rename(path, target), left - 1
    return renamed if left else os._exit(9)

files._exchange, pathlib.Path.rename = lambda *_: False, rename_and_die
with files.new_folder(folder) as staging:
    (staging / "new").touch()
"""


@pytest.mark.parametrize(("renames", "survivor"), [(1, "old"), (2, "new")])
def test_a_kill_where_folders_cannot_be_exchanged_loses_nothing(tmp_path, renames, survivor):
    (folder := tmp_path / "bundle").mkdir()
    (folder / "old").touch()
    command = [sys.executable, "-c", KILLED_AFTER_RENAMES, folder, str(renames)]
    assert subprocess.run(command, cwd=ROOT).returncode == 9
    with pytest.raises(ZeroDivisionError), new_folder(folder):
        raise ZeroDivisionError
    assert sorted(tmp_path.rglob("*")) == [folder, folder / survivor]
