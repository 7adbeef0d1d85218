"""A site's student gets its frames scaled before they are converted."""

import av
import numpy as np
import pytest

from edgecount import Counter
from edgecount.cameras.frames import Converter, Frame, Orientation
from edgecount.runtime.checks.scenes import generated_scene
from edgecount.runtime.families.student import StudentPipeline
from edgecount.runtime.images import as_image
from harness.clips import write_clip, write_site

SCENE = generated_scene((320, 192), 5).resize((960, 576))


@pytest.mark.parametrize("aspect", [1, 1.5])
@pytest.mark.parametrize("orientation", [Orientation(), Orientation(True, True, False)])
def test_it_gives_the_tiles_that_the_whole_frame_would(orientation, aspect):
    video = av.VideoFrame.from_image(SCENE).reformat(format="yuv420p")
    frame = Frame(video, pixel_aspect=aspect, orientation=orientation)
    pipeline, whole = StudentPipeline(working_height=192), Converter().upright_rgb(frame)
    quick, slow = map(pipeline.cut, (Converter().prescaled(frame, pipeline.working_size), whole))
    assert len(quick.picture.pixels) == 192
    assert (quick.original_size, quick.resized_size) == (slow.original_size, slow.resized_size)
    # Two resamplers differ a little; a picture that is turned wrongly differs by tens.
    assert np.abs(quick.inputs["tiles"] - slow.inputs["tiles"].astype(int)).mean() < 3
    assert np.array_equal(as_image(quick.picture), whole)


@pytest.mark.parametrize("size", [(341, 192), (342, 193), (320, 192)])
@pytest.mark.parametrize("colours", [(1, 1), (1, 2), (5, 1), (5, 2)])
def test_colours_and_edges_are_those_of_the_whole_frame(size, colours):
    red = np.full((576, 960, 3), (200, 60, 40), np.uint8)
    video = av.VideoFrame.from_ndarray(red).reformat(format="yuv420p")
    video.colorspace, video.color_range = colours
    small, whole = (Converter().upright_rgb(Frame(video), each) for each in (size, None))
    assert small.shape == (*size[::-1], 3) and np.abs(small - whole[0, 0].astype(int)).max() <= 3


def test_readings_zones_and_the_video_are_of_the_full_frame(edgecount, site_student, tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", [SCENE] * 2)
    left = [[0, 0], [0.5, 0], [0.5, 1], [0, 1]]
    camera = {"name": "a", "source": clip, "zones": [{"name": "left", "polygon": left}]}
    site = write_site(tmp_path, site_student, [camera], outputs={"video": tmp_path / "drawn"})
    reading = edgecount("watch", "--config", site, "--format=jsonl").lines[0]
    with Counter(site_student) as counter:
        expected = counter.count(SCENE).within(left).count
    assert expected > 3 and reading["zones"]["left"] == pytest.approx(expected, rel=0.1)
    assert 320 < max(x for x, _, _ in reading["points"]) < 480
    with av.open(next((tmp_path / "drawn").iterdir())) as drawn:
        assert next(drawn.decode()).to_image().size == SCENE.size
