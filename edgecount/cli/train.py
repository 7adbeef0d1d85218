from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgecount.cli.options import Backgrounds, Seed
from edgecount.cli.terminal import PROGRESS, print_table, say, with_interval
from edgecount.runtime.errors import UsageError

if TYPE_CHECKING:
    from edgecount.training.student.worth import Worth


def train(
    family: Annotated[str, typer.Argument(help="cltr, vlcounter or student.")],
    data: Annotated[
        list[Path],
        typer.Argument(
            metavar="DATA...",
            help="Labelled pictures, of which the first also validates; or a mix.",
        ),
    ],
    output: Annotated[Path, typer.Option(metavar="FILE", help="The .safetensors file to write.")],
    init: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Fine-tune this checkpoint or starter.")
    ] = None,
    preset: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="starter, finetune (the default with --init), paper, general or polish.",
        ),
    ] = None,
    backgrounds: Backgrounds = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Default: the preset's.")] = None,
    batch: Annotated[int | None, typer.Option(min=1, help="Tiles per step and process.")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="Default: the preset's.")] = None,
    seed: Seed = 0,
) -> None:
    """Train or fine-tune a model. The same command resumes a run that was stopped."""
    if learning_rate is not None and not learning_rate > 0:
        raise UsageError(f"the learning rate must be above 0, not {learning_rate}")
    from edgecount.training import run

    options = run.TrainingOptions(preset, init, backgrounds, steps, batch, learning_rate, seed)
    trained = run.train(family, data, output, options, PROGRESS)
    if trained is None:
        return
    history = trained.history
    if trained.worth:
        say(f"Wrote {output}. On pictures that it has not learnt from:")
        _print_worth(trained.worth)
    else:
        say(f"Wrote {output} from step {history.best_step}; validation {history.best}")
        if 0 in history.validations:
            say(f"Before training: {history.validations[0]}")
    say(f"Loss plot: {run.plot_path(output)}")


def _print_worth(rows: list["Worth"]) -> None:
    from edgecount.training.student.worth import ENOUGH_PICTURES

    has_several_sets = len({row.data_set for row in rows}) > 1
    print_table(
        ("class", "pictures", "mean true", "MAE", "MAE of the start", "beside the start"),
        (
            (
                f"{row.class_name} in {row.data_set}" if has_several_sets else row.class_name,
                str(row.errors.counts),
                f"{row.errors.mean_true:.2f}",
                with_interval("{:.2f}", row.errors.mae, row.errors.mae_interval),
                with_interval("{:.2f}", row.start_error, None),
                "-" if row.start_error is None else row.change or "cannot tell",
            )
            for row in rows
        ),
    )
    if any(row.errors.mae_interval for row in rows):
        say("In brackets: the 95% interval, for more pictures like these.")
    if (fewest := min(row.errors.counts for row in rows)) < ENOUGH_PICTURES:
        say(
            f"Too few pictures to tell the error well: {fewest} held out, and it takes "
            f"{ENOUGH_PICTURES}. Label more, or score the model on another day with `eval`."
        )
    for row in rows:
        if not row.errors.mean_true:
            say(f"No picture of these holds '{row.class_name}', so its misses are not known.")
