"""Real servers on loopback, for the tests and the soak: MediaMTX, ffmpeg and Mosquitto."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

HOST = "127.0.0.1"
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from edgecount.cli import main; main()"


def find_program(name):
    """Also beside this Python, where .ci/run puts MediaMTX, and where Debian puts servers."""
    folders = (str(Path(sys.executable).parent), os.environ.get("PATH", ""), "/usr/sbin")
    return shutil.which(name, path=os.pathsep.join(folders))


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def eventually(condition, seconds=10):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"not within {seconds} s"
        time.sleep(0.05)
    return value


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def fetch(port, path, **headers):
    """(status, text)."""
    request = Request(f"http://{HOST}:{port}{path}", headers=headers)
    try:
        with build_opener(ProxyHandler({})).open(request, timeout=5) as response:
            return response.status, response.read().decode(errors="replace")
    except HTTPError as error:
        return error.code, error.read().decode()


class Service:
    def __init__(self, program, *arguments, port=None):
        self.command = [find_program(program), *map(str, arguments)]
        self.port = port
        self._process = None

    def start(self):
        quiet = subprocess.DEVNULL
        self._process = subprocess.Popen(self.command, stdin=quiet, stdout=quiet, stderr=quiet)
        if self.port:
            eventually(lambda: listens(self.port))
        return self

    @property
    def pid(self):
        return self._process.pid

    @property
    def is_running(self):
        return self._process is not None and self._process.poll() is None

    @property
    def is_paused(self):
        return "State:\tT" in Path(f"/proc/{self._process.pid}/status").read_text()

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def pause(self):
        self._process.send_signal(signal.SIGSTOP)

    def resume(self):
        self._process.send_signal(signal.SIGCONT)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


def edgecount_server(*arguments, port=None, without=()):
    """One of edgecount's commands that listen. It cannot import torch, or those in `without`."""
    program = f"import sys; sys.modules.update(dict.fromkeys({without})); {WITHOUT_TORCH}"
    port = port or free_port()
    service = Service("python", "-c", program, *arguments, "--port", port, port=port)
    service.command[0] = sys.executable
    return service


def rtsp_server(folder, password=None):
    """Anyone may publish; with a password, only the user `viewer` may read."""
    port = free_port()
    reader = {"user": "viewer", "pass": password} if password else {"user": "any"}
    settings = {
        **dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False),
        "rtspAddress": f"{HOST}:{port}",
        "rtspTransports": ["tcp"],
        "authInternalUsers": [
            {"user": "any", "permissions": [{"action": "publish"}]},
            reader | {"permissions": [{"action": "read"}]},
        ],
        "paths": {"all_others": {}},
    }
    (path := folder / f"mediamtx-{port}.yml").write_text(json.dumps(settings))
    return Service("mediamtx", path, port=port)


def rtsp_camera(server, name, clip):
    """Plays an H.264 clip for ever, at its own speed."""
    return Service(
        *("ffmpeg", "-re", "-stream_loop", -1, "-i", clip, "-c", "copy"),
        *("-f", "rtsp", "-rtsp_transport", "tcp", f"rtsp://{HOST}:{server.port}/{name}"),
    )


def broker(folder, *settings):
    port = free_port()
    # Started by root, it would otherwise become a user who cannot read the test's files.
    lines = ["user root", f"listener {port} {HOST}", *(settings or ["allow_anonymous true"])]
    (path := folder / f"mosquitto-{port}.conf").write_text("\n".join(lines) + "\n")
    return Service("mosquitto", "-c", path, port=port)


class Subscriber:
    """Keeps all messages and the last of each topic, and subscribes again after an outage."""

    def __init__(self, port, login=None, ca_file=None):
        self.last, self.history = {}, []
        self.client = Client(CallbackAPIVersion.VERSION2)
        self.client.on_connect = lambda client, *_: client.subscribe("#")
        self.client.on_message = self._keep
        self.client.reconnect_delay_set(1, 1)
        if login:
            self.client.username_pw_set(*login)
        if ca_file:
            self.client.tls_set(str(ca_file))
        self.client.connect_async(HOST, port, keepalive=5)

    def _keep(self, _client, _data, message):
        self.last[message.topic] = message.payload.decode()
        self.history.append((message.topic, message.payload.decode()))

    def __enter__(self):
        self.client.loop_start()
        return self

    def __exit__(self, *_):
        self.client.disconnect()
        self.client.loop_stop()


class Watcher:
    """`edgecount watch` in its own process, without torch. Lines get the time they were `seen`."""

    def __init__(self, *arguments, **environment):
        self.process = subprocess.Popen(
            [
                sys.executable,
                "-c",
                WITHOUT_TORCH,
                "watch",
                *map(str, arguments),
                "--format",
                "jsonl",
            ],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | environment,
        )
        self.lines, self.log = [], []
        self._readers = [
            threading.Thread(target=read) for read in (self._read_lines, self._read_log)
        ]
        for reader in self._readers:
            reader.start()

    def _read_lines(self):
        for line in self.process.stdout:
            self.lines.append(json.loads(line) | {"seen": time.time()})

    def _read_log(self):
        for line in self.process.stderr:
            self.log.append(line)

    def next_line(self, seconds=10, **wanted):
        """The first line from now on that has these values."""
        start = len(self.lines)

        def found():
            assert self.process.poll() is None, self.log
            return next(
                (line for line in self.lines[start:] if wanted.items() <= line.items()), None
            )

        return eventually(found, seconds)

    def terminate(self, status=0):
        """Returns the seconds that it took. A `status` of None allows any."""
        started = time.monotonic()
        self.process.terminate()
        ended_with = self.process.wait(10)
        assert status in (None, ended_with), self.log
        return time.monotonic() - started

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        for reader in self._readers:
            reader.join()
        self.process.__exit__(None, None, None)
