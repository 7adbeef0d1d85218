"""`campus-walkers.avi` as a 1080p camera would send it: H.264 at 4 Mbit/s, with sensor noise."""

from pathlib import Path

from harness.clips import ffmpeg

FPS = 10
TRUTH = "5.85 | 14 | 18"
"""The mean count, and the crossings of the middle rightwards and leftwards."""

_ENLARGED = "scale=1920:1080,setsar=1"
_NOISE = "noise=alls=6:allf=t"
_ENCODER = (
    *("-c:v", "libx264", "-preset", "superfast", "-tune", "zerolatency", "-threads", 1),
    *("-b:v", "4M", "-g", 2 * FPS, "-pix_fmt", "yuv420p"),
)


def busy_clip(campus: Path, folder: Path) -> Path:
    """All 795 frames."""
    return _made(folder / "busy.mp4", "-i", campus, "-vf", f"{_ENLARGED},{_NOISE}", *_ENCODER)


def short_clip(campus: Path, folder: Path, frames: int) -> Path:
    whole = busy_clip(campus, folder)
    return _made(folder / f"busy-{frames}.mp4", "-i", whole, "-c", "copy", "-frames:v", frames)


def idle_clip(campus: Path, folder: Path, frames: int) -> Path:
    """One frame is held, and only the noise changes."""
    held = f"trim=start_frame=100:end_frame=101,{_ENLARGED},loop=-1:1,setpts=N/{FPS}/TB,{_NOISE}"
    options = ("-vf", held, "-r", FPS, "-frames:v", frames)
    return _made(folder / f"idle-{frames}.mp4", "-i", campus, *options, *_ENCODER)


def _made(path: Path, *arguments: object) -> Path:
    """It is kept for the next run."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        ffmpeg(*arguments, path.with_stem("partial")).rename(path)
    return path.absolute()
