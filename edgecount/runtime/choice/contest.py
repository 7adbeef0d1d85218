"""Which ways of running a bundle compete on this device, and the record of which has won."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from edgecount.runtime.bundle import Bundle, short_digest
from edgecount.runtime.choice.candidates import (
    BACKENDS,
    Candidate,
    bf16_candidates,
    device_key,
    plain_candidates,
    verdict_key,
)
from edgecount.runtime.files import is_there, write_atomically

AUTOTUNE_VARIABLE = "EDGECOUNT_AUTOTUNE"


class Verdict(msgspec.Struct, frozen=True):
    winner: str | None
    """A challenger, or None for the default."""
    untimed: list[str]
    """These might have been faster, but failed for a reason that may pass."""


class Contest:
    """The first backend's default against all that may be faster, and that the user has left open.

    `backends` are those that may run, best first.
    """

    def __init__(self, bundle: Bundle, backends: list[str], precision: str | None = None) -> None:
        self.bundle = bundle
        self.backend = backends[0]
        self.target = BACKENDS[self.backend].target
        self.precision = precision
        self.is_automatic = bundle.manifest.tunes_itself and os.getenv(AUTOTUNE_VARIABLE) != "0"
        self.default = plain_candidates(bundle, self.backend, precision)
        """With its fallbacks."""
        is_open = self.is_automatic and self.target == "cpu"
        self._backends = backends if is_open else backends[:1]
        self.challengers = self._challengers()
        """The more exact come first."""

    @property
    def was_held_before(self) -> bool:
        """On a device of this name, if with other instructions, cores or another edgecount."""
        return is_there(self._path())

    def verdict(self) -> Verdict | None:
        return self._verdicts().get(self._key())

    def winner(self, verdict: Verdict) -> Candidate | None:
        return next((each for each in self.challengers if str(each) == verdict.winner), None)

    def store(self, verdict: Verdict) -> None:
        verdicts = self._verdicts() | {self._key(): verdict}
        write_atomically(self._path(to_write=True), msgspec.json.encode(verdicts))

    def _challengers(self) -> list[Candidate]:
        floats = []
        for name in self._backends:
            may_be_short = self.is_automatic and not self.precision
            short = bf16_candidates(self.bundle, name) if may_be_short else []
            floats += short or plain_candidates(self.bundle, name, self.precision)[:1]
        graphs = [] if self.precision else self.bundle.approximate_graphs(self.target)
        approximate = [Candidate(name, graph) for name in self._backends for graph in graphs]
        return [each for each in floats if each not in self.default] + approximate

    def _verdicts(self) -> dict[str, Verdict]:
        """Empty also for the plain text that 0.3.0 wrote."""
        with suppress(OSError, msgspec.MsgspecError):
            return msgspec.json.decode(self._path().read_bytes(), type=dict[str, Verdict])
        return {}

    def _key(self) -> str:
        devices = [verdict_key(name) for name in self._backends]
        entrants = [(str(each), each.graph.file) for each in (*self.default, *self.challengers)]
        key = msgspec.json.encode([devices, entrants, self.bundle.manifest.pipeline])
        return short_digest(key.decode())

    def _path(self, to_write: bool = False) -> Path:
        graphs = {str(graph): graph for graph in self.bundle.approximate_graphs(self.target)}
        key = f"{device_key(self.backend)}|{msgspec.json.encode(graphs).decode()}"
        # Apart, or a first run's verdict would still count once such runs are switched off.
        key += "|automatic" if self.is_automatic else ""
        return self.bundle.device_file(key, ".winner", to_write)
