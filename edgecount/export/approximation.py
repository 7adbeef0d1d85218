"""A bundle's approximate graphs: INT8 if that was asked for, and the best few within a budget."""

from collections.abc import Callable
from pathlib import Path

from edgecount.export.graphs import Network
from edgecount.export.search import Search, Trial
from edgecount.runtime.bundle import stored_file
from edgecount.runtime.errors import ParityError
from edgecount.runtime.manifest import Graph, StoredFile

TraceWith = Callable[[dict[str, int]], Network]


def search_int8(search: Search, exact: Network) -> list[Trial]:
    """INT8 with the same tiles, for each target that keeps the budget."""
    if not any(trial.precision == "int8" for trial in search.trials):
        search.try_int8(exact, [{}])
    tried = [trial for trial in search.trials if trial.precision == "int8" and not trial.shortcuts]
    if not any(trial.passed for trial in tried):
        raise ParityError(
            f"INT8 is too far off even with most layers in float: its drift is {tried[-1].drift}"
            + (", but its raw outputs fail the check" if tried[-1].is_within_budget else "")
        )
    return [trial for trial in tried if trial.passed]


def search_less_work(
    search: Search, exact: Network, shortcuts: list[dict[str, int]], trace_with: TraceWith
) -> list[Trial]:
    """`shortcuts` go from the mildest to the harshest, so the first to fail ends the search."""
    tilings = search.cheaper_tilings()
    tilings = [{}, *(search.try_float(exact, tilings) if tilings else [])]
    search.try_int8(exact, tilings)
    for shortcut in shortcuts:
        network = trace_with(shortcut)
        if not (tilings := search.try_float(network, tilings)):
            break
        search.try_int8(network, tilings)
    return search.best()


def store_graphs(scene_drifts: dict[Trial, float], exact: list[Graph], folder: Path) -> list[Graph]:
    """Move the trials' files into the bundle's folder."""
    trials = list(scene_drifts)
    files, references = _store_files(trials, exact, folder), _store_references(trials, folder)
    graphs = []
    for trial in trials:
        assert trial.parity is not None
        graphs.append(
            Graph(
                files[trial.path],
                trial.precision,
                [trial.target],
                trial.parity,
                trial.shortcuts,
                trial.drift.share,
                references.get(repr(trial.shortcuts.network)),
                scene_drift=scene_drifts[trial],
            )
        )
    return graphs


def _store_files(trials: list[Trial], exact: list[Graph], folder: Path) -> dict[Path, StoredFile]:
    """Trials that differ in their tiling alone share a file, also with an exact graph."""
    known = {graph.file.sha256: graph.file for graph in exact}
    files = {}
    for number, (path, trial) in enumerate({trial.path: trial for trial in trials}.items(), 1):
        digest = stored_file(path).sha256
        name = f"model.{trial.precision}.{trial.target}.{number}.onnx"
        files[path] = known.get(digest) or StoredFile(path.rename(folder / name).name, digest)
    return files


def _store_references(trials: list[Trial], folder: Path) -> dict[str, StoredFile]:
    """One for each changed network, by the `repr` of its shortcuts."""
    changed = {repr(t.shortcuts.network): t.reference for t in trials if t.shortcuts.network}
    return {
        key: reference.write(folder / f"reference.{number}.safetensors")
        for number, (key, reference) in enumerate(changed.items(), 1)
    }
