"""Load `serve` on loopback. Needs Linux.

python -m scripts.load rate BUNDLE        # 8 clients, against count_many
python -m scripts.load overload BUNDLE    # 80 clients for 10 minutes, with bad uploads among them
"""

import collections
import io
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import cycle, islice

import numpy as np
import typer
from PIL import Image

from edgecount import Counter
from edgecount.runtime.checks.scenes import generated_scene
from harness.clips import jpeg_of
from harness.services import edgecount_server, fetch
from harness.uploads import begun, connected, post, post_on
from scripts.soak import usage

CLIENTS, LEAST_SHARE = 8, 0.9
MOST_GROWTH_MB = 20

app = typer.Typer(add_completion=False)


def pictures_of(width, height):
    """Each has its own width, by which an answer for another is known."""
    return [jpeg_of(generated_scene((width - n, height), n), quality=90) for n in range(16)]


@app.command()
def rate(
    bundle: str,
    width: int = 1920,
    height: int = 1080,
    count: int = 160,
    rounds: int = 5,
    keep_alive: bool = True,
) -> None:
    """They take turns, since a virtual machine's speed wanders. The clients share its cores."""
    pictures = list(islice(cycle(pictures_of(width, height)), count))
    rates = []

    def per_second(answers):
        start = time.perf_counter()
        return sum(answers) / (time.perf_counter() - start)

    def send(own_pictures):
        counted = 0
        with closing(connected(server.port)) as connection:
            for picture in own_pictures:
                status, _ = post_on(connection, picture)
                counted += status == 200
                if not keep_alive:
                    connection.close()
        return counted

    def served(clients):
        yield from clients.map(send, [pictures[first::CLIENTS] for first in range(CLIENTS)])

    with (
        edgecount_server("serve", bundle) as server,
        Counter(bundle) as counter,
        ThreadPoolExecutor(CLIENTS) as clients,
    ):
        for _ in range(rounds):
            rates.append(
                (per_second(served(clients)), per_second(map(bool, counter.count_many(pictures))))
            )
    shares = [ours / theirs for ours, theirs in rates]
    print("serve {:.1f} pictures/s, count_many {:.1f}".format(*np.median(rates, axis=0)))
    print(f"{np.median(shares):.0%}; by round, {min(shares):.0%} to {max(shares):.0%}")
    raise typer.Exit(0 if np.median(shares) >= LEAST_SHARE else 1)


class Overload:
    def __init__(self, bundle, port):
        self.port, self.stopping = port, threading.Event()
        self.pictures = pictures_of(1920, 1080)
        with Counter(bundle) as counter:
            self.truth = [
                [r.to_dict() for r in each.values()] for each in counter.count_many(self.pictures)
            ]
        Image.new("1", (12_000, 12_000)).save(bomb := io.BytesIO(), "PNG")
        self.broken_bodies = {
            b"no picture": 415,
            self.pictures[0][:9999]: 415,
            bomb.getvalue(): 413,
            bytes(40 << 20): 413,
        }
        self.outcomes, self.refusal_s = [], []

    def client(self, seed):
        chance = random.Random(seed)
        while not self.stopping.is_set():
            kind = chance.choices(["good", "broken", "slow", "abandoned"], [85, 5, 5, 5])[0]
            try:
                self.outcomes.append(getattr(self, kind)(chance))
            except OSError as error:
                self.outcomes.append(f"WRONG: {kind}: {error!r}")

    def judged(self, number, status, answer):
        if status == 503:
            time.sleep(1)  # As Retry-After asks.
            return "503"
        expected = [{"source": "-", **line} for line in self.truth[number]]
        return "right" if answer.get("results") == expected else f"WRONG: {status}"

    def good(self, chance):
        number, start = chance.randrange(len(self.pictures)), time.perf_counter()
        status, answer = post(self.port, self.pictures[number])
        if status == 503:
            self.refusal_s.append(time.perf_counter() - start)
        return self.judged(number, status, answer)

    def broken(self, chance):
        body, expected = chance.choice(list(self.broken_bodies.items()))
        status, _ = post(self.port, body)
        return "refused" if status in (expected, 503) else f"WRONG: {status} for {expected}"

    def slow(self, chance):
        picture = self.pictures[number := chance.randrange(len(self.pictures))]
        step = len(picture) // 10 + 1
        parts = (time.sleep(0.5) or picture[at : at + step] for at in range(0, len(picture), step))
        return self.judged(number, *post(self.port, parts))

    def abandoned(self, chance):
        picture = self.pictures[0]
        with begun(self.port, len(picture), picture[: chance.choice([999, len(picture)])]):
            time.sleep(chance.uniform(0, 0.3))
        return "abandoned"


@app.command()
def overload(bundle: str, minutes: float = 10) -> None:
    with edgecount_server("serve", bundle) as server, ThreadPoolExecutor(10 * CLIENTS) as clients:
        load, health_s, megabytes = Overload(bundle, server.port), [], []
        running = [clients.submit(load.client, seed) for seed in range(10 * CLIENTS)]
        end = time.monotonic() + 60 * minutes
        try:
            while time.monotonic() < end:
                start = time.perf_counter()
                is_well = fetch(server.port, "/health")[0] == 200
                health_s.append(time.perf_counter() - start if is_well else np.inf)
                megabytes.append(usage(server._process.pid)[0])
                time.sleep(0.25)
        finally:
            load.stopping.set()
        for client in running:
            client.result()
    outcomes = collections.Counter(load.outcomes)
    _, early, _, late = (np.median(part) for part in np.array_split(megabytes, 4))
    checks = [
        (json.dumps(outcomes), outcomes["right"] and not any("WRONG" in key for key in outcomes)),
        (
            f"/health: median {np.median(health_s):.3f} s, at most {max(health_s):.2f} s",
            max(health_s) < 1,
        ),
        (
            "503: median {:.3f} s, at most {:.2f} s".format(
                *np.percentile(load.refusal_s, (50, 100))
            ),
            max(load.refusal_s) < 1,
        ),
        (
            f"MB: {early:.0f} after warm-up, {late:.0f} at the end, at most {max(megabytes):.0f}",
            late - early <= MOST_GROWTH_MB,
        ),
    ]
    for text, passed in checks:
        print("ok    " if passed else "FAILED", text)
    raise typer.Exit(0 if all(passed for _, passed in checks) else 1)


if __name__ == "__main__":
    app()
