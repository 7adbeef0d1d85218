"""The manual's commands run as they are written, on small stand-ins for its data."""

import re
import shlex
import shutil
from dataclasses import replace
from types import SimpleNamespace

import msgspec
import pytest
import typer
from PIL import Image

from edgecount.benchmark import latency, peers
from edgecount.cli import app
from edgecount.distillation.agreement import Agreement
from edgecount.export import search
from edgecount.labelling.folder import LabelFolder
from edgecount.labelling.marks import Mark
from edgecount.models.checkpoint import STARTERS
from edgecount.runtime.checks.scenes import generated_scene
from edgecount.runtime.choice import autotune
from edgecount.training.run import PRESETS
from edgecount.web.server import listen
from harness import ROOT
from harness.clips import MOVING, SCENE, write_clip
from tests.support import linked_copy

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Commands on these pages reproduce measurements or need a GPU: they are parsed, but not run.
NOT_RUN = {"starters.md", "benchmarks.md", "engines.md"}
NEEDS_MORE = re.compile(
    r"rtsp://|/dev/video|--config|--compute-capability|"
    r"--undo|^serve|^build bundles/crowd|NWPU|ShanghaiTech"
)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


def commands(page):
    lines = "\n".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    words = (shlex.split(line.partition(" > ")[0], comments=True) for line in lines)
    return [each[1:] for each in words if each and each[0].split("/")[-1] == "edgecount"]


@pytest.fixture
def workplace(tmp_path, monkeypatch, exported_crowd, small_vlcounter, own_cache):
    monkeypatch.chdir(tmp_path)
    linked_copy(exported_crowd, tmp_path / "bundles" / "crowd")
    for folder in ("my-site", "cutouts/parts", "my-table", "docs"):
        (tmp_path / folder).mkdir(parents=True)
    for number in range(10):
        generated_scene((256, 256), number).save(f"my-site/{number}.jpg")
        shapes = [
            {"label": "head", "shape_type": "point", "points": [[20 * n, 99]]}
            for n in range(number)
        ]
        label = {"imagePath": f"{number}.jpg", "shapes": shapes}
        (tmp_path / "my-site" / f"{number}.json").write_bytes(msgspec.json.encode(label))
    (tmp_path / "my-camera").mkdir()
    for number in range(30):
        generated_scene((256, 192), number).save(f"my-camera/{number}.jpg")
    for copy in ("photo.jpg", "my-table/empty.jpg"):
        shutil.copy("my-site/0.jpg", copy)
    shutil.copy(ROOT / "docs" / "scene.jpg", "docs")
    Image.new("RGBA", (30, 30), "red").save("cutouts/parts/one.png")
    write_clip(tmp_path / "clip.mp4", [SCENE] * 3)
    write_clip(tmp_path / "recording.mp4", MOVING[::6], fps=2)

    def accept_all(_):
        """In place of the user, while `label` waits."""
        folder = LabelFolder(tmp_path / "frames")
        for picture in folder.pictures:
            picture.accept([Mark(9, 9, "people")], None)
        raise KeyboardInterrupt

    def untrained(start, material, *_):
        student = start.network
        student.config = msgspec.structs.replace(student.config, taught=material.count_ranges())
        return student, None

    monkeypatch.setattr("edgecount.cli.label.time", SimpleNamespace(sleep=accept_all))
    monkeypatch.setattr("edgecount.web.access.listen", lambda host, _: listen(host, 0))
    monkeypatch.setitem(STARTERS, "objects", small_vlcounter)
    monkeypatch.setattr("edgecount.training.collage._SIZES_PX", (90, 100, 115))
    monkeypatch.setattr("edgecount.runtime.families.scaling._SITE_SCALES", (0.5,))
    monkeypatch.setattr("edgecount.export.exporter.LEAST_OBJECTS", 1)
    monkeypatch.setattr("edgecount.cli.bench.FULL_HD", (256, 256))
    monkeypatch.setattr("edgecount.distillation.run.train_student", untrained)
    monkeypatch.setattr(Agreement, "is_too_far", False)
    monkeypatch.setattr(search, "_FLOAT_SHARES", (0.7,))
    monkeypatch.setattr(autotune, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(peers, "compiling_peers", lambda *_: {})
    monkeypatch.setattr(peers, "exporting_peers", lambda *_: {})
    monkeypatch.setattr(latency._Bench, "_add_footprints", lambda *_: None)
    for presets in PRESETS.values():
        recipe = presets["finetune"]
        recipe = replace(recipe, schedule=replace(recipe.schedule, steps=1, batch=1))
        monkeypatch.setitem(
            presets,
            "finetune",
            replace(recipe, other_names=1) if hasattr(recipe, "other_names") else recipe,
        )


@pytest.mark.parametrize("page", [p for p in PAGES if commands(p)], ids=lambda page: page.name)
def test_the_commands_run(page, edgecount, request):
    group = typer.main.get_command(app)
    for name, *arguments in commands(page):
        group.commands[name].make_context(name, list(arguments))
        if page.name not in NOT_RUN and not NEEDS_MORE.search(" ".join([name, *arguments])):
            request.getfixturevalue("workplace")
            outcome = edgecount(name, *arguments)
            assert outcome.status == 0, (name, arguments, outcome.err)
    for program in blocks(page, "python"):
        exec(program, {})


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w-]", "", t.lower().replace(" ", "-")) for t in titles]
