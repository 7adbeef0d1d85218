from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgecount.cli.options import BundlePath, LabelledClasses
from edgecount.cli.terminal import PROGRESS, print_table, say
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.errors import UsageError
from edgecount.text import split_list

if TYPE_CHECKING:
    from edgecount.calibration.fitting import Fit
    from edgecount.calibration.remeasuring import Remeasured
    from edgecount.calibration.site import Calibration


def calibrate(
    bundle: BundlePath,
    data: Annotated[
        Path | None, typer.Argument(help="Labelled pictures; the layout is recognised.")
    ] = None,
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: val, else train, else all.")
    ] = None,
    classes: LabelledClasses = None,
    undo: Annotated[bool, typer.Option("--undo", help="Take back the last stored fit.")] = False,
) -> None:
    """Fit a bundle to a site, from ten or more pictures with true counts."""
    from edgecount.calibration import site
    from edgecount.evaluation.accuracy import seen_pictures, select
    from edgecount.labels.layouts import read_dataset

    if (data or split or classes) if undo else not data:
        raise UsageError("calibrate takes a bundle and labelled pictures, or a bundle and --undo")
    opened = Bundle.open(bundle)
    if data is None:
        manifest = site.undo(opened).manifest
        scales = {
            entry.name: entry.count_scale for entry in manifest.classes if entry.count_scale != 1
        }
        say(
            f"Undone. It now counts with {_describe(manifest.pipeline.fitted, scales) or 'no fit'}."
        )
        return
    dataset = read_dataset(data)
    split = split or dataset.split("val", "train", "all")[0]
    samples = select(opened, dataset, split, split_list(classes)).samples
    trained = list(seen_pictures(opened, samples).values()).count("training")
    _print(site.calibrate(opened, samples, PROGRESS))
    if trained:
        say(
            f"Careful: the model was trained on {trained} of these pictures. It errs less on them "
            "than on new ones, so calibrate on later frames."
        )


def _describe(settings: dict[str, float], count_scales: dict[str, float]) -> str:
    parts = [f"{name} {value:.3g}" for name, value in settings.items()]
    return ", ".join(
        parts + [f"count scale {v:.3g} for {name}" for name, v in count_scales.items()]
    )


def _print(calibration: "Calibration") -> None:
    def verdict(fit: "Fit") -> str:
        if (part := fit.correction) is not None:
            if part not in calibration.stored:
                return "no: the last row is better"
            if part == fit.best:
                return "yes"
            return f"yes, in part: {_describe(part.settings, part.count_scales)}"
        if fit.is_better:
            return "no: its size is too uncertain"
        return "no: not better" + " beyond chance" * (fit.after < fit.before)

    say("Mean absolute error; after, each picture is counted with what the others chose:")
    print_table(
        ("class", "pictures", "before", "after", "gain", "best fit", "stored"),
        (
            (
                *(
                    ", ".join(fit.classes),
                    str(fit.pictures),
                    f"{fit.before:.2f}",
                    f"{fit.after:.2f}",
                ),
                f"{fit.before - fit.after:.2f} ± {fit.uncertainty:.2f}",
                _describe(fit.best.settings, fit.best.count_scales) or "as it is",
                verdict(fit),
            )
            for fit in calibration.fits
        ),
    )
    if any(fit.is_better and fit.correction != fit.best for fit in calibration.fits):
        say("A fit is stored only as far as its 99% interval bears out; more pictures narrow that.")
    if calibration.stored:
        work = calibration.work
        speed = f"now takes about {work:.2g} times as long" if work != 1 else "is as fast as before"
        say(f"Counting these pictures {speed}. 'calibrate BUNDLE --undo' takes the fit back.")
    if others := calibration.unlabelled:
        say(
            "The picture's scale was not fitted: it holds for all classes, and "
            f"'{others[0]}'{' and others' * bool(others[1:])} could not be checked."
        )
    if calibration.low_counts:
        say(
            f"Before, {calibration.low_counts} of the counts may be low: too crowded for the model."
        )
    if calibration.graphs:
        _print_graphs(calibration.graphs)


def _print_graphs(graphs: list["Remeasured"]) -> None:
    say("The approximate graphs at the fitted settings:")
    print_table(
        ("for", "graph", "drift", "verdict"),
        (
            (each.graph.targets[0], str(each.graph), str(each.drift or "unknown"), each.verdict)
            for each in graphs
        ),
    )
    if any(each.is_within_budget for each in graphs):
        say("Run 'edgecount build' to time the kept graphs; until then the exact graph counts.")
    if not all(each.drift for each in graphs):
        say(
            "A graph that is set aside stays in the bundle, but is not chosen automatically. "
            "To measure it, repeat this command on the device that will run it."
        )
    if not all(each.is_within_budget for each in graphs):
        say("Exporting into this folder again searches anew for every device, and keeps the fit.")
