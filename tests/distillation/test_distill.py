import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

from edgecount import Counter
from edgecount.distillation.agreement import Agreement
from edgecount.distillation.frames import choose_frames
from edgecount.distillation.run import _largest_height
from edgecount.distillation.teacher import VIEWS, Teacher, _marks
from edgecount.distillation.videos import write_frames
from edgecount.export.exporter import export_bundle
from edgecount.export.options import ExportOptions
from edgecount.runtime.checks.scenes import generated_scene
from edgecount.runtime.errors import DataError
from edgecount.runtime.progress import SILENT
from edgecount.runtime.results import Result
from edgecount.training.student.task import StudentTask
from harness.clips import write_clip
from tests.toy_family import CELL, register, squares


def scene(seed):
    return generated_scene((256, 192), seed)


def saved(folder, pictures):
    folder.mkdir()
    for number, picture in enumerate(pictures):
        picture.save(folder / f"{number}.bmp")
    return folder


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("distill") / "site", map(scene, range(30)))


@pytest.fixture
def toy(monkeypatch, tmp_path):
    export_bundle(register(monkeypatch, tmp_path / "toy"), tmp_path / "teacher", ExportOptions())
    return tmp_path / "teacher"


def test_a_stopped_run_resumes_and_its_student_counts_as_its_teacher(
    edgecount, site, tmp_path, monkeypatch, own_cache
):
    output, steps, draw = tmp_path / "site.safetensors", [], StudentTask.draw
    command = ("distill", "people", site, "--output", output, "--steps", 16)
    failures = [MemoryError]

    def counted_draw(self, random):
        if len(steps) == 10 and failures:
            raise failures.pop()
        steps.append(self)
        return draw(self, random)

    monkeypatch.setattr(StudentTask, "draw", counted_draw)
    monkeypatch.setattr("edgecount.training.loop._SAVE_EVERY_SECONDS", 0)
    assert edgecount(*command).status == 1 and not output.exists()
    monkeypatch.delattr(Teacher, "_ask")
    outcome = edgecount(*command)
    assert outcome.status == 0 and "the latest 6 frames" in outcome.out, outcome
    assert len(steps) == 16 and not list(tmp_path.glob("site.teacher/**/*.pt"))
    export_bundle(output, tmp_path / "student", ExportOptions())
    with Counter("people") as teacher, Counter(tmp_path / "student") as student:
        taught = [teacher.count(scene(seed)).count for seed in range(24)]
        (stored,) = student.bundle.manifest.pipeline.taught
        assert stored == pytest.approx((min(taught), max(taught)), rel=0.25, abs=2)
        expected, found = (
            sum(counter.count(scene(seed)).count for seed in range(50, 60))
            for counter in (teacher, student)
        )
    assert expected > 50 and found == pytest.approx(expected, rel=0.2)


def test_a_student_that_has_not_learnt_is_not_written(edgecount, toy, tmp_path):
    frames = saved(tmp_path / "frames", (squares(8 + n % 15, 8 + n // 3) for n in range(40)))
    output = tmp_path / "student.safetensors"
    output.write_text("the earlier one")
    outcome = edgecount("distill", toy, frames, "--output", output, "--steps", 2)
    assert outcome.status == 1 and "nothing was written: for red, blue" in outcome.err, outcome
    assert "teacher from itself" in outcome.out and output.read_text() == "the earlier one"


def test_a_class_that_the_teacher_does_not_find_is_named(edgecount, toy, tmp_path):
    frames = saved(tmp_path / "frames", (scene(n).convert("L") for n in range(30)))
    outcome = edgecount("distill", toy, frames, "--output", tmp_path / "a.safetensors")
    outcome.assert_refused("finds only 0 red", "--class")


def test_every_view_puts_the_teachers_marks_back_on_their_objects(toy, tmp_path):
    squares(3, 0).save(path := tmp_path / "a.png")
    with Counter(toy) as counter:
        teacher = Teacher(counter, ("blue", "red"), tmp_path)
        for views in range(1, len(VIEWS) + 1):
            answers = teacher.answers(path, views)
            marks = answers.examples[0].marks
            middle = np.average(marks.places, 0, marks.weights)
            assert middle == pytest.approx((20, 20), abs=CELL / 4)
            assert marks.counts(2) == pytest.approx(answers.counts.mean(axis=0))
    assert answers.counts[[0, 2]] == pytest.approx(np.array([[0, 3], [0, 3]]), abs=1e-3)


@pytest.mark.parametrize("sigma", [2, 8, 20])
def test_the_marks_of_one_large_object_add_up_to_one(sigma):
    density = np.zeros((270, 480), np.float32)
    density[135, 240] = 1
    density = gaussian_filter(density, sigma)
    about = {"class_name": "a", "backend": "", "precision": ""}
    marks = _marks(Result(1, make_density=density.copy, width=1920, height=1080, **about), 0)
    assert marks.weights.sum() == pytest.approx(1, abs=0.02)
    assert np.average(marks.places, 0, marks.weights) == pytest.approx((962, 542), abs=2)


@pytest.mark.parametrize(("scale", "rows"), [(1, 1080), (0.5, 540), (1.4, 1152)])
def test_the_largest_size_is_one_at_which_the_student_runs(tmp_path, own_cache, scale, rows):
    sizes = [(1920, 1080), (1920, 1080), (640, 360)]
    frames = sorted(saved(tmp_path / "frames", (Image.new("L", size) for size in sizes)).iterdir())
    with Counter("people", scale=scale) as teacher:
        assert _largest_height(teacher, frames) == rows


def test_a_folder_may_hold_videos_and_broken_files(tmp_path, caplog):
    folder = saved(tmp_path / "site", map(scene, range(20)))
    (folder / "7.bmp").write_bytes((folder / "7.bmp").read_bytes()[:999])
    clip = write_clip(folder / "30.mkv", [scene(seed) for seed in range(30, 60)], fps=2)
    clip.write_bytes(clip.read_bytes()[:-9000])
    frames = choose_frames([folder], 200, tmp_path, SILENT)
    assert [path.suffix for path in frames.training[18:20]] == [".bmp", ".jpg"]
    assert "7.bmp" in caplog.text and "30.mkv" in caplog.text


def test_the_teachers_spread_decides_what_is_too_far():
    true = np.arange(20.0, 40)
    wavering, steady = (true[:, None] + np.array([-1, 1, -1, 1]) * noise for noise in (3, 0))
    assert Agreement.of("a", true + 2, wavering) == Agreement("a", 29.5, 31.5, 2, 0, spread=4)
    assert not Agreement.of("a", true + 5, wavering).is_too_far
    assert Agreement.of("a", true + 7, wavering).is_too_far
    assert Agreement.of("a", true + 2, steady).is_too_far
    assert not Agreement.of("a", true + 0.5, steady).is_too_far


def test_the_latest_frames_are_held_out(site, tmp_path):
    frames = choose_frames([site], 200, tmp_path, SILENT)
    numbers = [[int(path.stem) for path in part] for part in vars(frames).values()]
    assert numbers == [[*range(24)], [*range(24, 30)]]


def test_too_few_frames_and_frames_that_are_alike_are_refused(site, tmp_path):
    with pytest.raises(DataError, match="too few frames: found 29"):
        choose_frames(sorted(site.iterdir())[1:], 200, tmp_path, SILENT)

    def still(number):
        """With a sensor's noise, changing light and a clock."""
        noise = np.random.default_rng(number).normal(number / 3, 4, (720, 1280, 3))
        picture = Image.fromarray((view + noise).clip(0, 255).astype(np.uint8))
        ImageDraw.Draw(picture).text((20, 20), f"12:00:{number:02}", "white", font_size=20)
        return picture

    view = np.asarray(scene(0).resize((1280, 720)))
    with pytest.raises(DataError, match="too alike: only 1 of 30"):
        choose_frames([saved(tmp_path / "still", map(still, range(30)))], 200, tmp_path, SILENT)


def test_a_video_is_sampled_evenly_to_its_end(tmp_path):
    greys = [Image.new("RGB", (64, 64), (n,) * 3) for n in range(200)]
    clip = write_clip(tmp_path / "a.mp4", greys, fps=10)
    paths = write_frames(clip, 12, tmp_path / "frames", SILENT)
    assert [Image.open(p).getpixel((9, 9))[1] for p in paths] == pytest.approx(
        range(0, 200, 20), abs=3
    )
    assert set((tmp_path / "frames").iterdir()) == set(paths)
    clip.write_bytes(clip.read_bytes()[:900])
    with pytest.raises(DataError, match=r"a\.mp4"):
        write_frames(clip, 12, tmp_path / "cut", SILENT)
