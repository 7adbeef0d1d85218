"""Telling whether another process publishes under the same MQTT topic.

Each process sends its own id as a heartbeat, and hears all heartbeats, its own too. None is
retained, so a process that has died leaves nothing behind that could be taken for a living one.
A guest, which only plays recordings, sends none. It gives way, and the other never notices it.
"""

import math
import secrets
from enum import Enum, auto

BEAT_S = 2.0
# Longer than the other takes to connect again after the broker's restart.
_BEATS_UNTIL_GONE = 4


class Standing(Enum):
    UNSURE = auto()
    ALONE = auto()
    SHARED = auto()


class Claim:
    """Times are seconds on a monotonic clock."""

    def __init__(self, is_guest: bool = False) -> None:
        self.is_guest = is_guest
        # Every broker must accept 23 letters and digits as a client id.
        self.id = f"edgecount{secrets.token_hex(7)}"
        self.has_echo = False
        """Whether its own heartbeat has come back on this connection."""
        self._is_shared = False
        self._unsure_until = math.inf
        self._other_since: float | None = None
        self._last_echo, self._echoes_alone = -math.inf, 0

    def standing(self, now: float) -> Standing:
        if self._is_shared:
            return Standing.SHARED
        return Standing.UNSURE if now < self._unsure_until else Standing.ALONE

    def connect(self, now: float) -> None:
        """Another process gets time to answer the first heartbeat, or to send its next."""
        self._unsure_until = now + (1.5 if self.is_guest else 0.5) * BEAT_S
        self.has_echo, self._echoes_alone = False, 0
        self._other_since = None

    def disconnect(self) -> None:
        self._unsure_until = math.inf

    def hear(self, sender: str, now: float) -> bool:
        """Returns whether the sender is a newcomer, who is waiting for an answer."""
        if sender == self.id:
            self._hear_echo(now)
            return False
        if self.is_guest:
            self._is_shared = True
            return False
        self._echoes_alone, self._unsure_until = 0, now + 1.5 * BEAT_S
        if self._other_since is None:
            self._other_since = now
            return True
        # A broker that was paused passes on a dead process's heartbeats, but all at once.
        self._is_shared |= now - self._other_since >= BEAT_S / 2
        return False

    def _hear_echo(self, now: float) -> None:
        """The other's silence is measured in echoes, since the broker may be the silent one."""
        self.has_echo = True
        if now - self._last_echo >= BEAT_S / 2:
            self._last_echo, self._echoes_alone = now, self._echoes_alone + 1
        self._is_shared &= self._echoes_alone < _BEATS_UNTIL_GONE
        if self.standing(now) is Standing.ALONE:
            self._other_since = None
