from pathlib import Path
from typing import Annotated

import typer

from edgecount.cli.options import Backgrounds, Seed
from edgecount.cli.terminal import PROGRESS, say
from edgecount.runtime.errors import UsageError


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
    if history := run.train(family, data, output, options, PROGRESS):
        if history.unvalidated_steps:
            say(f"Validation after {history.best_step} steps: {history.best}")
            say(f"Wrote {output}, after {history.unvalidated_steps} more steps on all pictures.")
        else:
            say(f"Wrote {output} from step {history.best_step}; validation {history.best}")
        if 0 in history.validations:
            say(f"Before training: {(before := history.validations[0])}")
            if history.best and history.best.score > before.score:
                say("Careful: training made it worse there. Score both models on later frames.")
        say(f"Loss plot: {run.plot_path(output)}")
