"""Who waits for a slow output."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from edgecount.live.outputs.base import QueuedOutput
from edgecount.live.publisher import Publisher
from edgecount.live.readings import Reading

LIVE = Reading(time=0, camera="a", source="a", class_name="b", backend="c", precision="d")
RECORDED = replace(LIVE, position=0.0)


class Slow(QueuedOutput):
    name = "slow"
    capacity = 8
    written = 0

    def write(self, reading, view):
        time.sleep(0.001)
        self.written += 1


def test_many_recordings_lose_nothing_to_a_slow_output():
    output = Slow()
    publisher = Publisher([output])
    output.start()
    with ThreadPoolExecutor(30) as recordings:
        list(recordings.map(publisher.publish, [RECORDED] * 60, [None] * 60))
    output.finish()
    assert output.wait(20) and (output.written, output.dropped) == (60, 0)


def test_a_waiting_recording_holds_up_no_live_camera_and_no_end():
    output = Slow()
    publisher = Publisher([output])
    for _ in range(2):
        publisher.publish(RECORDED, None)
    waiting = threading.Thread(target=publisher.publish, args=(RECORDED, None), daemon=True)
    waiting.start()
    for _ in range(7):
        publisher.publish(LIVE, None)
    assert waiting.is_alive() and output.dropped == 1
    publisher.end()
    waiting.join(20)
    assert output.dropped == 2
