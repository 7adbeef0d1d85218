from pathlib import Path
from typing import Annotated

import typer

from edgecount.cli.options import ClassNames, Seed
from edgecount.cli.terminal import PROGRESS, print_table, say
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.errors import TrainingError
from edgecount.text import split_list


def distill(
    teacher: Annotated[str, typer.Argument(help="The bundle to learn from.")],
    inputs: Annotated[
        list[Path],
        typer.Argument(
            metavar="INPUT...", help="One camera's pictures, folders or videos, the latest last."
        ),
    ],
    output: Annotated[Path, typer.Option(metavar="FILE", help="The .safetensors file to write.")],
    class_names: ClassNames = None,
    init: Annotated[str, typer.Option(metavar="MODEL", help="The student to start from.")] = (
        "people"
    ),
    frames: Annotated[int, typer.Option(min=30, max=5000, help="The most frames to use.")] = 200,
    steps: Annotated[int, typer.Option(min=2, help="Training steps.")] = 1200,
    seed: Seed = 0,
) -> None:
    """Train a small, fast student on a site's unlabelled frames. The same command resumes."""
    opened = Bundle.open(teacher)
    from edgecount.distillation.run import DistilOptions, distil, work_folder

    options = DistilOptions(split_list(class_names), init, frames, steps, seed)
    found = distil(opened, inputs, output, options, PROGRESS)
    say(f"Objects per frame on the latest {found.held_out} frames, which it has not learnt from:")
    print_table(
        ("class", "teacher", "student", "student from teacher", "teacher from itself", "taught"),
        (
            (
                *(each.class_name, f"{each.teacher:.1f}", f"{each.student:.1f}"),
                *(f"{each.difference:.2f} ± {each.error:.2f}", f"{each.spread:.2f}"),
                "{:.0f} to {:.0f}".format(*found.count_ranges[each.class_name]),
            )
            for each in found.agreements
        ),
    )
    say(
        f"At {found.working_height} rows a frame takes {found.student_ms:.1f} ms on "
        f"{found.backend}, {found.teacher_ms / found.student_ms:.1f} times as fast as the teacher."
    )
    say(f"The teacher's answers are kept in {work_folder(output)} for another run.")
    if found.too_far:
        raise TrainingError(
            f"nothing was written: for {', '.join(found.too_far)} the student is further from the "
            "teacher than the teacher's own spread explains; give more frames or --steps"
        )
    say(f"Wrote {output}. It holds for this camera only; 'edgecount export' makes its bundle.")
