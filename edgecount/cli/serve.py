import time
from contextlib import ExitStack
from typing import Annotated

import typer

from edgecount.cli.options import Address, BackendName, BundlePaths, Port, PrecisionName
from edgecount.cli.signals import on_signals
from edgecount.cli.terminal import PROGRESS, notify
from edgecount.runtime.counter import Counter


def serve(
    bundles: BundlePaths,
    port: Port = 8080,
    address: Address = "127.0.0.1",
    queue: Annotated[
        int, typer.Option(min=1, max=96, help="The most pictures in hand; more get status 503.")
    ] = 32,
    backend: BackendName = None,
    precision: PrecisionName = None,
) -> None:
    """Count the pictures that other programs send over HTTP."""
    from edgecount.memory import share_one_heap
    from edgecount.service.admission import named_bundles
    from edgecount.service.server import CAPACITY, Service
    from edgecount.web.access import serving
    from edgecount.web.settings import plain_web

    share_one_heap()
    web = plain_web(address, port)
    signals: list[int] = []
    with ExitStack() as running:
        counters = {}
        for name, bundle in named_bundles(bundles).items():
            counter = Counter(bundle, backend=backend, precision=precision, progress=PROGRESS)
            counters[name] = running.enter_context(counter)
            notify(f"{name}: counting with {counter}")
        service = Service(counters, queue)
        running.enter_context(on_signals(lambda number, _: signals.append(number)))
        page = running.enter_context(serving(service.app(web), web, CAPACITY))
        notify(f"Send pictures to {page}count, or open {page} in a browser.")
        while not (signals or service.failure):
            time.sleep(0.1)
    if service.failure:
        raise service.failure
