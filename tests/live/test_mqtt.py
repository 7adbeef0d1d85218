import json
import subprocess

import pytest

from harness.clips import BLACK, SCENE, write_site
from harness.services import HOST, Subscriber, Watcher, broker, eventually

pytestmark = pytest.mark.needs("mosquitto")


def configs(subscriber):
    found = dict(subscriber.last).items()
    return [json.loads(payload) for topic, payload in found if topic.endswith("/config")]


def test_availability_discovery_and_the_last_will(crowd, mjpeg, tmp_path):
    zone = {"name": "{{ all/+ }}", "polygon": [[0, 0], [1, 0], [1, 1], [0, 1]]}
    alert = {"name": "busy", "above": 0, "hold": 0}
    camera = {"name": "door", "source": mjpeg.url, "rate": 3, "zones": [zone], "alerts": [alert]}
    with broker(tmp_path) as server, Subscriber(server.port) as seen:
        mqtt = {"host": HOST, "port": server.port, "topic": "site"}
        with Watcher("--config", write_site(tmp_path, crowd, [camera], mqtt=mqtt)) as watcher:
            count = str(watcher.next_line(status="ok")["count"])

            def is_announced():
                entities = configs(seen)
                states = sorted(seen.last.get(entity["state_topic"], "") for entity in entities)
                topics = {entry["topic"] for entity in entities for entry in entity["availability"]}
                return [seen.last.get(t) for t in topics] == ["online"] * 2 and states[:1] == [
                    count
                ]

            eventually(is_announced)
            assert len({entity["unique_id"] for entity in configs(seen)}) == 5
            assert eventually(lambda: seen.last.get("site/door/people/alerts/busy")) == "ON"

            server.kill()
            watcher.next_line(status="ok")
            seen.last.clear()
            server.start()
            eventually(is_announced)
            seen.last.clear()
            seen.client.publish("homeassistant/status", "online")
            eventually(is_announced)

            mjpeg.picture = BLACK
            eventually(lambda: seen.last["site/door/availability"] == "offline")
            assert json.loads(seen.last["site/door/people/state"])["count"] is None
            mjpeg.picture = SCENE
            eventually(lambda: seen.last["site/door/availability"] == "online")
        eventually(lambda: seen.last["site/status"] == "offline")
        with Subscriber(server.port) as late:
            eventually(lambda: "site/status" in late.last and len(configs(late)) == 5)
            assert not any("/people/" in topic for topic in late.last)


@pytest.mark.needs("openssl", "mosquitto_passwd")
def test_tls_and_credentials(edgecount, crowd, clip, tmp_path, monkeypatch):
    key, certificate, users = (tmp_path / name for name in ("key.pem", "cert.pem", "users"))
    request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:{HOST}"
    subprocess.run(["openssl", *request.split(), "-keyout", key, "-out", certificate], check=True)
    subprocess.run(["mosquitto_passwd", "-b", "-c", users, "edge", "s3cret"], check=True)
    settings = (f"certfile {certificate}", f"keyfile {key}", f"password_file {users}")

    def run(password, **more):
        monkeypatch.setenv("PW", password)
        mqtt = {"host": HOST, "port": server.port, "topic": "site", "tls": True, **more}
        mqtt |= {"username": "edge", "password": "${PW}"}
        camera = {"name": "door", "source": clip, "rate": 0.1}
        outcome = edgecount("watch", "--config", write_site(tmp_path, crowd, [camera], mqtt=mqtt))
        assert password not in outcome.err
        return outcome

    with (
        broker(tmp_path, *settings) as server,
        Subscriber(server.port, ("edge", "s3cret"), certificate) as seen,
    ):
        assert "not trusted" in run("s3cret").err
        assert "Not authorized" in run("wr0ng", ca_file="cert.pem").err and not seen.last
        assert run("s3cret", ca_file="cert.pem").status == 0
        eventually(lambda: seen.last.get("site/status") == "offline")
        assert int(seen.last["site/door/people/count"]) > 0
