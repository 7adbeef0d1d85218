"""Set bundles against the fastest of `bench`'s peers on a camera's frame, for docs/benchmarks.md.

python -m scripts.peer_speed CAMPUS_WALKERS FOLDER BUNDLE... [--compiles]

FOLDER keeps the clip. The peers that torch.compile makes take minutes to prepare.
"""

from pathlib import Path

import av
import typer

from edgecount.benchmark.latency import BenchOptions, Row, compare_latency
from edgecount.runtime.bundle import Bundle
from scripts.campus_clips import busy_clip


def fastest(rows) -> Row | None:
    return min(rows, key=lambda row: row.p50_ms, default=None)


def main(
    campus: Path, folder: Path, bundles: list[str], runs: int = 5, compiles: bool = False
) -> None:
    with av.open(busy_clip(campus, folder)) as container:
        frame = next(container.decode(video=0)).to_ndarray(format="rgb24")
    options = BenchOptions(runs, peers=True, footprints=False, compiles=compiles)
    for bundle in bundles:
        comparison = compare_latency(Bundle.open(bundle), frame, options)
        for row in comparison.rows:
            how = f"{row.backend} {row.precision} {row.shortcuts}".strip()
            mark = ", the default" if row.is_default else ""
            print(f"{how}: {row.p50_ms:.1f} ms, count {row.count:.1f}{mark}")
        for reason in comparison.skipped:
            print(f"No row for {reason}")
        peer = fastest(row for row in comparison.rows if row.is_peer)
        own = [row for row in comparison.rows if row.is_deployed and not row.shortcuts]
        kinds = {
            "in floating point": fastest(row for row in own if row.precision != "int8"),
            "in INT8": fastest(row for row in own if row.precision == "int8"),
        }
        for kind, row in kinds.items():
            if row:
                print(
                    f"| `{Path(bundle).name}` {kind}: speed against the fastest peer "
                    f"| {peer.p50_ms / row.p50_ms:.2f} | {peer.p50_ms:,.1f} / {row.p50_ms:,.1f} |"
                )


if __name__ == "__main__":
    typer.run(main)
