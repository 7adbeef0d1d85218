"""Reading `site.toml`: its paths, the values from the environment, and the place of each fault."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import tomli

from edgecount.cameras.secrets import is_address, shown_source
from edgecount.cameras.sources.source import is_file
from edgecount.live.environment import expand
from edgecount.live.site import SHAPES, BundleSettings, CameraSettings, Site, WebhookSettings
from edgecount.runtime.bundle import ready_bundle
from edgecount.runtime.errors import SiteError, first_line
from edgecount.web.settings import checked_token

MAX_BYTES = 1 << 20
_Table = TypeVar("_Table")


def read_site(path: Path, narrowed: Callable[[Site], Site] = lambda site: site) -> Site:
    """Relative paths are taken from the file's folder.

    What `narrowed` leaves out of the site needs no values from the environment.
    """
    try:
        with path.open("rb") as file:
            contents = file.read(MAX_BYTES + 1)
        if len(contents) > MAX_BYTES:
            raise SiteError(f"is larger than the limit of {MAX_BYTES >> 20} MiB")
        tables = tomli.loads(contents.decode("utf-8-sig"))
        return _resolved(narrowed(_site_from(tables)), path)
    except UnicodeDecodeError:
        raise SiteError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except (OSError, tomli.TOMLDecodeError, RecursionError, SiteError) as error:
        raise SiteError(f"{path}: {first_line(error)}") from None


def plain_site(bundle: dict[str, Any], sources: list[str], **settings: Any) -> Site:
    """For the command line: `settings` hold for each source, and each is named after itself."""
    names, cameras = [shown_source(source)[-190:] for source in sources], []
    for number, (name, source) in enumerate(zip(names, sources, strict=True), 1):
        unique = name if names.count(name) == 1 else f"{name} #{number}"
        cameras.append({"name": unique, "source": source, **settings})
    return _site_from({"bundles": {"bundle": bundle}, "cameras": cameras})


def _site_from(tables: dict[str, Any]) -> Site:
    # One by one, since msgspec does not say under which name in a table a fault lies.
    if isinstance(bundles := tables.get("bundles"), dict):
        for name, bundle in bundles.items():
            checked(bundle, BundleSettings, f"bundles.{name}")
    cameras = tables.get("cameras")
    if isinstance(cameras, list) and all(isinstance(camera, dict) for camera in cameras):
        tables = tables | {"cameras": with_shapes_placed(cameras)}
    return checked(tables, Site)


def with_shapes_placed(cameras: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Moves each shape that names a `camera` there, since TOML puts it under the last one."""
    placed = [dict(camera) for camera in cameras]
    for kind in SHAPES:
        owners = [camera for camera in placed if isinstance(camera.get(kind, []), list)]
        shapes = [(camera, shape) for camera in owners for shape in camera.pop(kind, [])]
        # One that replaces another comes after it, wherever they stand.
        shapes.sort(key=lambda pair: isinstance(pair[1], dict) and pair[1].get("replaces") is True)
        for camera, shape in shapes:
            if isinstance(shape, dict) and "camera" in shape:
                shape = dict(shape)
                name = shape.pop("camera")
                named = [owner for owner in owners if owner.get("name") == name]
                if not named:
                    raise SiteError(f"one of the {kind} is for an unknown camera '{name!s:.200}'")
                camera = named[0]
            _add_shape(camera.setdefault(kind, []), shape)
    return placed


def _add_shape(shapes: list[Any], shape: Any) -> None:
    if isinstance(shape, dict) and "name" in shape and isinstance(shape.get("replaces"), bool):
        shape = dict(shape)
        if shape.pop("replaces"):
            for place, other in enumerate(shapes):
                if isinstance(other, dict) and other.get("name") == shape["name"]:
                    shapes[place] = shape
                    return
    shapes.append(shape)


def checked(tables: Any, schema: type[_Table], place: str = "") -> _Table:
    try:
        return msgspec.convert(tables, schema)
    except msgspec.ValidationError as error:
        fault, _, path = str(error).partition(" - at `$")
        fault = _in_tomls_words(fault)
        place = ", ".join(filter(None, (place, _place(path, tables))))
        raise SiteError(f"{place}: {fault}" if place else fault) from None


def _in_tomls_words(fault: str) -> str:
    """msgspec speaks of JSON, and gives its errors as text only. A site's own names stay."""
    fault = re.sub(r"^Object (?:contains )?(unknown|missing)(?: required)? field", r"\1 key", fault)
    if fault.startswith("Expected `"):
        fault = fault.replace(" | null", "")
        fault = fault.replace("`object`", "a table").replace("`array`", "a list")
    return fault.replace("`", "'")


def _changed(table: _Table, place: str, **values: Any) -> _Table:
    """Checked anew, since the values may come from the environment."""
    return checked(msgspec.to_builtins(table) | values, type(table), place)


def _place(path: str, tables: Any) -> str:
    """`.cameras[1].rate` becomes `cameras #2 ('door'), rate`."""
    parts: list[str] = []
    for key, index in re.findall(r"\.(\w+)|\[(\d+)\]", path):
        if key:
            parts.append(key)
            tables = tables.get(key) if isinstance(tables, dict) else None
        else:
            tables = tables[int(index)] if isinstance(tables, list) else None
            name = tables.get("name") if isinstance(tables, dict) else None
            parts[-1] += f" #{int(index) + 1}" + (f" ('{name}')" if name else "")
    return ", ".join(parts)


def _resolved(site: Site, file: Path) -> Site:
    folder = file.parent

    def located(path: str) -> str:
        # Path.expanduser would raise for a folder whose name begins with a tilde.
        return str(folder / os.path.expanduser(path))  # noqa: PTH111

    def with_paths(table: _Table, place: str, *keys: str) -> _Table:
        paths = {key: expand(value, f"{place}, {key}") for key, value in _given(table, keys)}
        for key, path in paths.items():
            if is_address(path):
                raise SiteError(f"{place}, {key}: must be a path, not a URL")
        return _changed(table, place, **{key: located(path) for key, path in paths.items()})

    def with_bundle_path(table: BundleSettings, place: str) -> BundleSettings:
        if ready := ready_bundle(table.path, folder):
            return _changed(table, place, path=str(ready))
        return with_paths(table, place, "path")

    def resolved(camera: CameraSettings) -> CameraSettings:
        place = f"camera '{camera.name}'"
        options = {key: expand(str(value), place) for key, value in camera.options.items()}
        source = expand(camera.source.strip(), place)
        source = located(source) if is_file(source) else source
        camera = _changed(camera, place, source=source, options=options)
        return with_paths(camera, place, "ca_file")

    def with_url(hook: WebhookSettings, place: str) -> WebhookSettings:
        hook = _changed(hook, place, url=expand(hook.url, f"{place}, url"))
        return with_paths(hook, place, "ca_file")

    cameras, mqtt, web = list(map(resolved, site.cameras)), site.mqtt, site.web
    if mqtt:
        keys = ("host", "topic", "username", "password")
        mqtt = _changed(mqtt, "mqtt", **{k: expand(v, f"mqtt, {k}") for k, v in _given(mqtt, keys)})
        mqtt = with_paths(mqtt, "mqtt", "ca_file", "cert_file", "key_file")
    if web and web.token is not None:
        web = _changed(
            web, "web", token=checked_token(expand(web.token, "web, token"), "web, token")
        )
    files = ("jsonl", "csv", "events", "video", "totals", "history")
    outputs = with_paths(site.outputs, "outputs", *files)
    outputs = _changed(
        outputs, "outputs", totals=outputs.totals or str(file.with_suffix(".totals.json"))
    )
    return _changed(
        site,
        "",
        bundles={n: with_bundle_path(b, f"bundles.{n}") for n, b in site.bundles.items()},
        cameras=cameras,
        outputs=outputs,
        webhooks=[with_url(hook, f"webhooks #{n}") for n, hook in enumerate(site.webhooks, 1)],
        mqtt=mqtt,
        web=web,
    )


def _given(table: object, keys: Iterable[str]) -> list[tuple[str, str]]:
    return [(key, value) for key in keys if (value := getattr(table, key))]
