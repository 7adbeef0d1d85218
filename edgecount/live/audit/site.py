"""The part of a site that an audit plays."""

from functools import partial
from pathlib import Path

from msgspec.structs import replace

from edgecount.cameras.sources.source import is_file
from edgecount.live.site import CameraSettings, Site
from edgecount.live.site_file import read_site
from edgecount.runtime.errors import SourceError, UsageError
from edgecount.runtime.files import is_there


def site_to_audit(config: Path, camera_name: str | None, recording: Path) -> Site:
    """One camera and its bundle, with `recording` as the source.

    It has no outputs, so nothing is stored or sent, and none of the site's secrets is needed.
    """
    if not is_there(recording):
        raise SourceError(f"{recording}: no such file or folder")
    if not (recording.is_file() or recording.is_dir()):
        raise SourceError(f"{recording}: an audit takes a video file, or a folder of segments")
    site = read_site(config, partial(_narrowed, camera_name))
    # Only now, since a ${ in the file's name stands for no variable.
    return replace(site, cameras=[replace(site.cameras[0], source=str(recording.absolute()))])


def _narrowed(camera_name: str | None, site: Site) -> Site:
    camera = _chosen(camera_name, site)
    options = camera.options
    if not is_file(camera.source):
        # The others are for its connection.
        options = {key: value for key, value in options.items() if key == "framerate"}
    bundle = site.bundle_of(camera)
    played = replace(camera, source="recording", options=options, ca_file=None)
    return Site(bundles={bundle: site.bundles[bundle]}, cameras=[played])


def _chosen(name: str | None, site: Site) -> CameraSettings:
    cameras = {camera.name: camera for camera in site.cameras}
    with_lines = [camera.name for camera in site.cameras if camera.lines]
    if name is not None and name not in cameras:
        raise UsageError(f"the site has no camera '{name}'; it has: {', '.join(cameras)}")
    if name is None and len(with_lines) > 1:
        raise UsageError(f"say with --camera whose recording it is: {', '.join(with_lines)}")
    camera = cameras[name or next(iter(with_lines or cameras))]
    if not camera.lines:
        raise UsageError(
            f"the camera '{camera.name}' has no line to audit; draw one on the live page"
        )
    return camera
