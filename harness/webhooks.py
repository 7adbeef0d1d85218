"""A webhook's receiver on loopback."""

import json
import time
from contextlib import contextmanager
from dataclasses import dataclass, field

from harness.web_cameras import web_server


@dataclass
class Receiver:
    origin: str = ""
    status: int = 200
    """What it answers, once `statuses` are used up."""
    statuses: list[int] = field(default_factory=list)
    hangs: bool = False
    """While it does, it answers no request. It then closes those, and accepts none of them."""
    requests: list = field(default_factory=list)
    """Each one's path, headers and body."""
    events: list[dict] = field(default_factory=list)
    """Those that it has accepted."""

    def answer(self, request):
        body = request.rfile.read(int(request.headers["Content-Length"]))
        if self.hangs:
            while self.hangs:
                time.sleep(0.05)
            return
        status = self.statuses.pop(0) if self.statuses else self.status
        self.requests.append((request.path, request.headers, body))
        if status == 200:
            self.events.append(json.loads(body))
        request.begin({"Location": f"{self.origin}/moved", "Content-Length": 0}, status)


@contextmanager
def webhook_receiver(certificate=None):
    receiver = Receiver()
    with web_server(receiver.answer, certificate) as receiver.origin:
        try:
            yield receiver
        finally:
            receiver.hangs = False
