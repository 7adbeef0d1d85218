"""Publishing readings to an MQTT broker."""

import logging
import math
import threading
import time
from collections.abc import Sequence
from typing import Any

from paho.mqtt.client import Client, MQTTMessage, MQTTMessageInfo
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from edgecount.live.camera_counter import CameraCounter
from edgecount.live.outputs.base import QueuedOutput, View
from edgecount.live.outputs.claim import BEAT_S, Claim, Standing
from edgecount.live.outputs.topics import Topics
from edgecount.live.readings import NewSpaceReadings, Reading
from edgecount.live.site import MqttSettings
from edgecount.live.spaces import SpacePlan
from edgecount.runtime.errors import SiteError, first_line

# The broker sends the last will after 1.5 times this long without a word.
_KEEP_ALIVE_S = 6
_LONGEST_WAIT_S = 3
# By this time after a restart, the broker has sent the last will of the process before.
_LATE_WILL_S = 30
_TICK_S = 0.05
_log = logging.getLogger(__name__)


class MqttOutput(QueuedOutput):
    """Counts are neither retained nor kept for later: an old one would pass for a new one.

    Processes that share a topic all stop publishing counts, since nobody could tell them apart.
    But one that `plays_files` alone leaves the topic to a live one, and publishes nothing there.
    """

    name = "mqtt"
    capacity = 200

    def __init__(
        self,
        settings: MqttSettings,
        counters: list[CameraCounter],
        spaces: Sequence[SpacePlan] = (),
        plays_files: bool = False,
    ) -> None:
        super().__init__()
        self._settings = settings
        self._counters = counters
        self._spaces = spaces
        self._new_spaces = NewSpaceReadings()
        self._broker = (settings.host, settings.port or (8883 if settings.tls else 1883))
        self._topics = Topics(settings)
        self._available = {counter.camera.name: False for counter in counters}
        self._withdrawn: set[str] = set()
        self._is_leaving_broker = False
        self._claim = Claim(is_guest=plays_files)
        # Guards the claim, and keeps what is retained in step with what is known.
        self._lock = threading.Lock()
        self._announced = Standing.UNSURE
        self._next_beat = self._settled_at = math.inf
        self._is_subscribing = self._is_closed = False
        self._complaint: str | None = None
        self._client = client = Client(CallbackAPIVersion.VERSION2, self._claim.id)
        client.username_pw_set(settings.username, settings.password)
        client.will_set(self._topics.status, "offline", retain=True)
        client.reconnect_delay_set(1, _LONGEST_WAIT_S)
        client.on_connect, client.on_message = self._on_connect, self._on_message
        client.on_subscribe, client.on_disconnect = self._on_subscribe, self._on_disconnect
        client.on_connect_fail = lambda *_: self._complain(
            "cannot connect, or its certificate is not trusted"
        )
        if settings.tls:
            try:
                client.tls_set(settings.ca_file, settings.cert_file, settings.key_file)
            except (OSError, ValueError) as error:
                raise SiteError(
                    f"mqtt: its certificates cannot be read: {first_line(error)}"
                ) from None

    @property
    def fault(self) -> str | None:
        return self._obstacle() or super().fault

    def start(self) -> None:
        self._client.connect_async(*self._broker, _KEEP_ALIVE_S)
        self._client.loop_start()
        threading.Thread(target=self._keep_status, name="mqtt status", daemon=True).start()
        super().start()

    def follow(self, counters: list[CameraCounter], spaces: Sequence[SpacePlan]) -> None:
        """After a reload. What has left the site is taken out of Home Assistant."""
        with self._lock:
            before = self._discovery()
            self._counters = counters
            self._spaces = spaces
            self._withdrawn = (self._withdrawn | before.keys()) - self._discovery().keys()
            names = [counter.camera.name for counter in counters]
            self._available = {
                n: n in names and self._available.get(n, False) for n in (*self._available, *names)
            }
            if self._announced is Standing.ALONE:
                self._announced = Standing.UNSURE

    def give_way(self, successor: "MqttOutput | None") -> None:
        """Before `finish`, if [mqtt] has changed. Entities that nobody will feed are taken out.

        `successor` has not been started.
        """
        with self._lock:
            # Those of a shared topic are the other process's too.
            if self._claim.standing(time.monotonic()) is Standing.SHARED:
                return
            entities = self._withdrawn | self._discovery().keys()
            if successor and successor._broker == self._broker:
                successor._withdrawn = entities - successor._discovery().keys()
            else:
                self._is_leaving_broker = True
                if entities and not self._client.is_connected():
                    _log.warning(
                        "the MQTT broker %s is away, so its entities stay in Home Assistant",
                        self._settings.host,
                    )

    def has_use_for(self, reading: Reading, view: View | None) -> bool:
        return any(counter.camera.name == reading.camera for counter in self._counters)

    def write(self, reading: Reading, view: View | None) -> None:
        deadline = time.monotonic() + 2 * _KEEP_ALIVE_S
        # Readings wait while it connects, and listens for another process.
        while not self._is_online():
            if (obstacle := self._obstacle()) or time.monotonic() > deadline:
                # What subscribers last saw of this camera is out of date from here on.
                self._available[reading.camera] = False
                raise OSError(obstacle or "the broker does not answer")
            time.sleep(_TICK_S)
        # Values go first, or Home Assistant would show the one from before an outage.
        messages = list(self._topics.values(reading))
        for space in self._new_spaces.of(reading):
            messages += self._topics.space_values(space, reading.is_recording)
        sent = [self._publish(*message) for message in messages]
        with self._lock:
            if self._available[reading.camera] != (reading.problem is None):
                self._available[reading.camera] = reading.problem is None
                self._publish_availability(reading.camera)
        if not self._has_left(sent[-1], _KEEP_ALIVE_S):
            raise OSError(self._obstacle() or "the broker takes no messages")

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._available = dict.fromkeys(self._available, False)
            for camera in self._available:
                self._publish_availability(camera)
            if self._is_leaving_broker:
                for topic in self._withdrawn | self._discovery().keys():
                    self._publish(topic, "", retain=True)
        self._has_left(self._publish(self._topics.status, "offline", retain=True), 0.5)
        self._client.disconnect()
        self._client.loop_stop()

    def _discovery(self) -> dict[str, str]:
        messages: dict[str, str] = {}
        if self._settings.discovery:
            for counter in self._counters:
                messages.update(self._topics.discovery(counter))
            for space in self._spaces:
                messages.update(self._topics.space_discovery(space, self._counters))
        return messages

    def _obstacle(self) -> str | None:
        if self._complaint:
            return f"the broker {self._settings.host}: {self._complaint}; trying on"
        if self._claim.standing(time.monotonic()) is Standing.SHARED:
            return (
                f"another edgecount publishes under {self._settings.topic}; "
                "give each a `topic` of its own in the [mqtt] table of site.toml"
            )
        return None

    def _is_online(self) -> bool:
        return self._announced is self._claim.standing(time.monotonic()) is Standing.ALONE

    def _publish(self, topic: str, payload: str, retain: bool = False) -> MQTTMessageInfo | None:
        is_alone = self._claim.standing(time.monotonic()) is Standing.ALONE
        if not self._client.is_connected() or (self._claim.is_guest and not is_alone):
            return None
        return self._client.publish(topic, payload, retain=retain)

    def _has_left(self, message: MQTTMessageInfo | None, timeout: float) -> bool:
        """Waiting for it bounds paho's own queue, which has no limit."""
        if message is None:
            return False
        try:
            message.wait_for_publish(timeout)
            return message.is_published()
        except (RuntimeError, ValueError):
            return False

    def _publish_availability(self, camera: str) -> None:
        state = "online" if self._available[camera] else "offline"
        self._publish(self._topics.availability(camera), state, retain=True)

    def _keep_status(self) -> None:
        while not self._is_closed:
            time.sleep(_TICK_S)
            with self._lock:
                if self._client.is_connected() and not self._is_closed:
                    now = time.monotonic()
                    if now >= self._next_beat and not self._claim.is_guest:
                        self._beat(now)
                    if (standing := self._claim.standing(now)) is not self._announced:
                        self._announce(standing)

    def _beat(self, now: float) -> None:
        self._next_beat = now + BEAT_S
        self._publish(self._topics.heartbeat, self._claim.id)
        if self._claim.has_echo or not self._is_online() or self._settled_at == math.inf:
            return
        # A client that may not read cannot see a late last will, and so overwrites it blindly.
        self._publish(self._topics.status, "online", retain=True)
        if now > self._settled_at:
            self._settled_at = math.inf
            _log.warning(
                "the MQTT broker does not let edgecount read %s, "
                "so another device with the same `topic` would go unnoticed",
                self._topics.heartbeat,
            )

    def _announce(self, standing: Standing) -> None:
        """The broker may have lost all that it retained, or another process overwritten it."""
        if standing is Standing.SHARED:
            self._publish(self._topics.status, "offline", retain=True)
        elif standing is Standing.ALONE:
            for message in (dict.fromkeys(self._withdrawn, "") | self._discovery()).items():
                self._publish(*message, retain=True)
            self._withdrawn = set()
            for camera in self._available:
                self._publish_availability(camera)
            self._publish(self._topics.status, "online", retain=True)
        self._announced = standing

    def _on_connect(
        self, client: Client, _data: Any, _flags: Any, reason: ReasonCode, _: Any
    ) -> None:
        if reason.is_failure:
            self._complain(f"it refuses the connection: {reason}")
            return
        _log.info("connected to the MQTT broker %s", self._settings.host)
        with self._lock:
            # Some brokers hang up on a subscription that is not allowed. Then do without.
            self._is_subscribing = not self._is_subscribing
            if self._is_subscribing:
                topics = [self._topics.heartbeat, self._topics.status]
                topics += [self._topics.home_assistant] if self._settings.discovery else []
                client.subscribe([(topic, 0) for topic in topics])
            self._claim.connect(now := time.monotonic())
            self._next_beat, self._settled_at = now, now + _LATE_WILL_S
            self._announced, self._complaint = Standing.UNSURE, None

    def _on_subscribe(self, *_: Any) -> None:
        self._is_subscribing = False

    def _on_disconnect(self, *_: Any) -> None:
        with self._lock:
            self._claim.disconnect()
            self._complain(self._complaint or "the connection was lost")

    def _on_message(self, _client: Client, _data: Any, message: MQTTMessage) -> None:
        topic, payload = message.topic, message.payload.decode(errors="replace")
        # Home Assistant has restarted, or another process's farewell or last will has come.
        undoing = ((self._topics.home_assistant, "online"), (self._topics.status, "offline"))
        with self._lock:
            if topic == self._topics.heartbeat and self._claim.hear(payload, time.monotonic()):
                self._next_beat = -math.inf
            elif (topic, payload) in undoing and self._announced is Standing.ALONE:
                self._announced = Standing.UNSURE

    def _complain(self, complaint: str) -> None:
        if not self._is_closed:
            self._complaint = complaint
