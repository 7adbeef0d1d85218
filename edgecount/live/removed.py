"""What a reload takes out of a site. A file that was cut short may be a valid, smaller site."""

from collections.abc import Sequence

from edgecount.analytics.settings import Alert, Line, Zone
from edgecount.live.site import Site


def removed_parts(old: Site, new: Site) -> list[str]:
    staying = _parts(new)
    cameras = {camera.name for camera in new.cameras}
    parts = [part for part in _parts(old) if part not in staying]
    gone = [f"the camera '{camera.name}'" for camera in old.cameras if camera.name not in cameras]
    gone += [words for camera, words in parts if camera is None or camera in cameras]
    if old.history and new.history:
        if new.outputs.history_days < old.outputs.history_days:
            gone.append(f"the history beyond {new.outputs.history_days} days")
        if new.outputs.history_mb < old.outputs.history_mb:
            gone.append(f"the history beyond {new.outputs.history_mb} MB")
    return gone


def _parts(site: Site) -> list[tuple[str | None, str]]:
    """Each in words, after the name of the camera that it belongs to."""
    parts: list[tuple[str | None, str]] = []
    for camera in site.cameras:
        named: dict[str, Sequence[Zone | Line | Alert]] = {
            "zone": camera.zones,
            "line": camera.lines,
            "alert": camera.alerts,
        }
        for kind, entries in named.items():
            for entry in entries:
                parts.append((camera.name, f"the {kind} '{entry.name}' of '{camera.name}'"))
        for number in range(len(camera.masks)):
            parts.append((camera.name, f"mask #{number + 1} of '{camera.name}'"))
    for space in site.spaces:
        parts.append((None, f"the space '{space.name}'"))
        parts += [(None, f"the door '{line}' of '{space.name}'") for line in space.lines]
        parts += [(None, f"the alert '{each.name}' of '{space.name}'") for each in space.alerts]
    parts += [(None, f"webhook #{number + 1}") for number in range(len(site.webhooks))]
    outputs = {
        "the jsonl output": site.outputs.jsonl,
        "the csv output": site.outputs.csv,
        "the events output": site.outputs.events,
        "the video output": site.outputs.video,
        "the history": site.history,
        "[mqtt]": site.mqtt,
        "[web]": site.web,
    }
    return parts + [(None, words) for words, is_there in outputs.items() if is_there]
