"""Two processes on one MQTT topic, and what must not be taken for that."""

import socket
import threading
import time
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import pytest

from edgecount.live.outputs import base, claim, mqtt
from edgecount.live.outputs.claim import Claim, Standing
from edgecount.live.readings import Reading
from edgecount.live.site import MqttSettings
from harness.services import HOST, Subscriber, broker, eventually

needs_broker = pytest.mark.needs("mosquitto")
SUBSCRIBE = 0x82


@pytest.fixture
def quick(monkeypatch):
    for module, name in ((claim, "BEAT_S"), (mqtt, "BEAT_S"), (base.QueuedOutput, "settle_s")):
        monkeypatch.setattr(module, name, 0.6)


@contextmanager
def device(port, count, plays_files=False):
    """An output that is offered the same count 20 times a second."""
    names = dict.fromkeys(("source", "backend", "precision"), "")
    reading = Reading(time=0, camera="door", class_name="people", count=count, **names)
    settings = MqttSettings(host=HOST, port=port, topic="site", discovery=False)
    counters = [SimpleNamespace(camera=SimpleNamespace(name="door"))]
    output = mqtt.MqttOutput(settings, counters, plays_files=plays_files)
    stopping = threading.Event()

    def count_on():
        while not stopping.wait(0.05):
            output.offer(reading, None)
        output.finish()

    output.start()
    threading.Thread(target=count_on, daemon=True).start()
    try:
        yield output
    finally:
        stopping.set()
        assert output.wait(10)


def counts(seen):
    return [payload for topic, payload in list(seen.history) if topic == "site/door/people/count"]


def await_online(seen):
    before = len(counts(seen))
    states = ("site/status", "site/door/availability")
    eventually(lambda: counts(seen)[before:] and {seen.last.get(s) for s in states} == {"online"})


def send_late_will(seen):
    seen.history.clear()
    seen.client.publish("site/status", "offline", retain=True)
    eventually(lambda: ("site/status", "offline") in seen.history)


@needs_broker
def test_clones_publish_no_counts_until_one_has_gone(quick, tmp_path):
    with broker(tmp_path) as server, Subscriber(server.port) as seen:
        with device(server.port, 1) as first:
            await_online(seen)
            with device(server.port, 2) as second:
                eventually(lambda: all("`topic`" in str(o.fault) for o in (first, second)))
                eventually(lambda: seen.last["site/status"] == "offline")
                before = counts(seen)
                time.sleep(1)
                assert counts(seen) == before
            await_online(seen)
            eventually(lambda: not first.fault)
        assert set(counts(seen)) == {"1"} and first.dropped and second.dropped


@needs_broker
def test_a_recording_leaves_the_topic_to_the_live_site(quick, tmp_path):
    with broker(tmp_path) as server, Subscriber(server.port) as seen:
        with device(server.port, 1) as live:
            await_online(seen)
            seen.history.clear()
            with device(server.port, 2, plays_files=True) as played:
                eventually(lambda: "`topic`" in str(played.fault))
            await_online(seen)
            assert "offline" not in {payload for _, payload in list(seen.history)}
        assert set(counts(seen)) == {"1"} and (live.dropped, live.fault) == (0, None)
        with device(server.port, 2, plays_files=True):
            eventually(lambda: "2" in counts(seen))


@needs_broker
def test_what_a_dead_predecessor_leaves_behind_costs_no_reading(quick, tmp_path):
    with broker(tmp_path) as server, Subscriber(server.port) as seen:
        with device(server.port, 1) as output:
            await_online(seen)
            for _ in range(3):
                seen.client.publish("site/heartbeat", "predecessor")
            send_late_will(seen)
            await_online(seen)
            send_late_will(seen)
            await_online(seen)
        assert (output.dropped, output.fault) == (0, None)


@needs_broker
def test_a_broker_that_allows_only_publishing_gets_counts_and_a_true_status(quick, tmp_path):
    (rules := tmp_path / "acl").write_text("topic write site/#\nuser reader\ntopic readwrite #\n")
    with (
        broker(tmp_path, "allow_anonymous true", f"acl_file {rules}") as server,
        Subscriber(server.port, ("reader", "")) as seen,
        device(server.port, 1) as output,
    ):
        await_online(seen)
        send_late_will(seen)
        await_online(seen)
        assert (output.dropped, output.fault) == (0, None)


def test_a_broker_that_hangs_up_on_a_subscription_still_gets_counts(quick):
    received = bytearray()

    def accept_twice():
        for _ in range(2):
            with listener.accept()[0] as client, suppress(ConnectionError):
                client.recv(999)
                client.sendall(b"\x20\x02\0\0")
                while (packet := client.recv(9999)) and packet[0] != SUBSCRIBE:
                    received.extend(packet)

    with socket.create_server((HOST, 0)) as listener:
        threading.Thread(target=accept_twice, daemon=True).start()
        with device(listener.getsockname()[1], 1):
            eventually(lambda: b"site/door/people/count" in received)


def test_a_silent_broker_is_not_taken_for_the_other_having_gone():
    own = Claim()
    own.connect(0)
    assert (own.standing(0.5), own.standing(1)) == (Standing.UNSURE, Standing.ALONE)
    assert own.hear("other", 2) and own.standing(3.9) is Standing.UNSURE
    assert not own.hear("other", 4)
    for _ in range(5):  # After a pause, its own heartbeats come back at once.
        own.hear(own.id, 14)
    assert own.standing(14) is Standing.SHARED
    own.disconnect()
    own.connect(60)
    standings = [own.hear(own.id, now) or own.standing(now) for now in (60, 62, 64, 66)]
    assert standings == [Standing.SHARED] * 3 + [Standing.ALONE]
