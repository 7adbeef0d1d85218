from typing import TYPE_CHECKING, Annotated

import typer

from edgecount.cli.options import BundlePath, LabelledData
from edgecount.cli.terminal import PROGRESS, print_table, say
from edgecount.runtime.bundle import Bundle

if TYPE_CHECKING:
    from edgecount.calibration.remeasuring import Remeasured


def calibrate(
    bundle: BundlePath,
    data: LabelledData,
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: val, else train, else all.")
    ] = None,
) -> None:
    """Fit a bundle to a site, from ten or more pictures with true counts."""
    from edgecount.calibration import site
    from edgecount.evaluation.accuracy import select
    from edgecount.evaluation.layouts import read_dataset

    opened, dataset = Bundle.open(bundle), read_dataset(data)
    selection = select(opened, dataset, split or dataset.split("val", "train", "all")[0])
    calibration = site.calibrate(opened, selection.samples, PROGRESS)
    say("Mean absolute error; after, each picture is counted with what the others chose:")
    print_table(
        ("class", "pictures", "before", "after", "best fit", "stored"),
        (
            (
                *(fit.class_name, str(fit.pictures), f"{fit.before:.2f}", f"{fit.after:.2f}"),
                ", ".join(f"{name} {value:.3g}" for name, value in fit.settings.items()),
                "yes" if fit.is_better else "no: not better",
            )
            for fit in calibration.fits
        ),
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
