"""Which of a live camera's frames wait to be counted."""

import pytest
from av import VideoFrame

from edgecount.cameras.frames import Frame
from edgecount.cameras.waiting import WaitingFrames

STEADY = [number / 25 for number in range(6)]
BURSTS = [0, 0.001, 0.24, 0.241, 0.242, 0.243]


@pytest.mark.parametrize(
    ("keeps_bursts", "arrivals", "rate", "expected"),
    [
        (False, BURSTS, None, [5]),
        (True, STEADY, None, [5]),
        (True, BURSTS, None, [2, 3, 4, 5]),
        (True, BURSTS, 12.5, [2, 4]),
        (True, [0] * 20, None, list(range(12, 20))),
    ],
    ids=["no lines", "steady", "the latest burst", "at a rate", "bounded"],
)
def test_only_the_newest_frame_waits_unless_it_came_in_a_burst(
    keeps_bursts, arrivals, rate, expected
):
    waiting = WaitingFrames()
    waiting.keeps_bursts = keeps_bursts
    for number, arrived in enumerate(arrivals):
        video = VideoFrame(16, 16)
        video.pts = number
        waiting.add(Frame(video, arrived, taken=number / 25), rate)
    assert [frame.video.pts for frame in iter(waiting.take, None)] == expected
    assert waiting.dropped == len(arrivals) - len(expected)
