"""Generated videos and site files."""

import io
import json
import subprocess
from fractions import Fraction
from itertools import islice

import av
from PIL import Image, ImageChops

from edgecount.cameras.settings import SourceSettings
from edgecount.cameras.sources.source import Source
from edgecount.runtime.checks.scenes import generated_scene
from edgecount.runtime.errors import EdgecountError

SCENE = generated_scene((400, 300), seed=7).crop((0, 44, 256, 300))
BLACK = Image.new("RGB", SCENE.size)
MOVING = [ImageChops.offset(SCENE, 3 * step, 0) for step in range(30)]


def write_clip(path, pictures, fps=10, quality=18, codec="libx264", **options):
    """With a key frame every second. An MP4 has its index at the end."""
    with av.open(str(path), "w") as container:
        options = {"crf": str(quality), "g": str(fps), "bf": "0", "preset": "veryfast"} | options
        if codec == "libx265":
            options["x265-params"] = "log-level=none:pools=none:frame-threads=1:scenecut=0"
        stream = container.add_stream(codec, fps, options=options)
        stream.codec_context.width, stream.codec_context.height = pictures[0].size
        for index, picture in enumerate(pictures):
            frame = av.VideoFrame.from_image(picture)
            frame.pts, frame.time_base = index, Fraction(1, fps)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def moving_clip(path, size, fps, seed=0):
    scene = generated_scene(size, seed)
    return write_clip(path, [ImageChops.offset(scene, 2 * n, 0) for n in range(4 * fps)], fps, 26)


def ffmpeg(*arguments):
    """The last argument is the file to write, and is returned."""
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], check=True)
    return arguments[-1]


def frames_from(source, most=None, **settings):
    """What one connection gives, and the error that ended it, if any."""
    frames = []
    try:
        with Source(SourceSettings(name="a", source=str(source), **settings)).connect() as feed:
            frames.extend(islice(feed.frames, most))
    except (EdgecountError, av.FFmpegError) as error:
        return frames, str(error)
    return frames, None


def jpeg_of(picture, is_cut=False, **options):
    """Its bytes, or the first half of them."""
    picture.save(jpeg := io.BytesIO(), "JPEG", **options)
    return jpeg.getvalue()[: jpeg.tell() // 2 if is_cut else None]


def write_mjpeg(path, cut):
    """Four frames, a second apart. Those whose numbers are in `cut` lack their lower half."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mjpeg", 1, pix_fmt="yuvj420p")
        stream.codec_context.width, stream.codec_context.height = SCENE.size
        for index in range(4):
            packet = av.Packet(jpeg_of(SCENE, is_cut=index in cut))
            packet.pts, packet.dts, packet.time_base = index, index, Fraction(1)
            packet.stream, packet.is_keyframe = stream, True
            container.mux(packet)
    return path


def damaged_copy(clip, path, key_frame):
    """Most of one key frame, counted from 0, is lost."""
    with av.open(str(clip)) as whole, av.open(str(path), "w") as container:
        stream = container.add_stream_from_template(whole.streams.video[0])
        packets = [packet for packet in whole.demux() if packet.size]
        hit = [packet for packet in packets if packet.is_keyframe][key_frame]
        for packet in packets:
            if packet is hit:
                # A slice is its length in four bytes, and its contents.
                kept = bytes(hit)[4 : hit.size // 4]
                packet = av.Packet(len(kept).to_bytes(4, "big") + kept)
                packet.pts, packet.dts, packet.time_base = hit.pts, hit.dts, hit.time_base
                packet.is_keyframe = True
            packet.stream = stream
            container.mux(packet)
    return path


def write_site(folder, bundle, cameras, **tables):
    """Each camera is a dict, as is each other table."""

    def inline(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key} = {inline(item)}" for key, item in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ", ".join(map(inline, value)) + "]"
        return json.dumps(value, default=str, ensure_ascii=False)

    site = {"bundles": {"main": {"path": bundle}}, "cameras": cameras, **tables}
    text = "".join(f"{key} = {inline(value)}\n" for key, value in site.items())
    (folder / "site.toml").write_text(text, encoding="utf-8")
    return folder / "site.toml"
