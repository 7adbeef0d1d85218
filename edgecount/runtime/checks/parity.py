"""Deciding whether a graph or an engine gives PyTorch's answers."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from edgecount.runtime.backends.base import Backend
from edgecount.runtime.bundle import Bundle, Reference
from edgecount.runtime.errors import NonFiniteError, ParityError
from edgecount.runtime.families.base import Pipeline, take_rows
from edgecount.runtime.manifest import BF16, Graph

Differences = dict[str, float]

FP16_LIMIT = 0.01
"""Of FP16's drift."""
BF16_LIMIT = 0.02
"""Of bfloat16's, which has three bits fewer."""
LEAST_OBJECTS = 20
"""To judge a drift by."""

# A device's INT8 may err this many times as much as export's, and by this share of a tolerance.
_ERROR_FACTOR = 2
_ERROR_MARGIN = 0.05


def judge(
    pipeline: Pipeline, precision: str, measured: Iterable[Differences], other: str = "PyTorch"
) -> Differences:
    """The worst value of each quantity that has a tolerance; raises if one is past it."""
    measured = list(measured)
    worst, faults = {}, []
    for name, limit in pipeline.tolerances[precision].items():
        values = [differences[name] for differences in measured if name in differences]
        worst[name] = max(values)
        if not all(value <= limit for value in values):
            faults.append(f"{name} by {worst[name]:.3g} (allowed: {limit:.3g})")
    if faults:
        raise ParityError(f"differs from {other} in {', '.join(faults)}")
    return worst


def tolerance_used(pipeline: Pipeline, precision: str, differences: Differences) -> float:
    """The worst quantity as a share of its tolerance."""
    return max(differences[name] / limit for name, limit in pipeline.tolerances[precision].items())


def self_check(
    backend: Backend, bundle: Bundle, graph: Graph, is_last_resort: bool = False
) -> Differences:
    """Run the reference cases at the largest batch and at batch 1, twice each.

    Every run puts other cases into each row, so that outputs left over from the run before, or
    written to the wrong row, cannot pass. Where a pass takes several classes, the large runs have
    as many as it can take, and the small ones one.

    Another processor's order of summing may use up FP32's tolerances on a sound graph. Where no
    fallback is left, such a graph is held to FP16's, which counts in daily use keep as well.
    """
    pipeline = bundle.manifest.pipeline
    reference = bundle.reference(graph)
    measured = []
    for shift, is_large in enumerate((True, True, False, False)):
        size = backend.max_batch if is_large else 1
        case = reference_case(pipeline, reference, size, shift, all_classes=is_large)
        with refusing_nan():
            measured.append(pipeline.differences(case.outputs, backend.run(case.inputs)))
    if backend.precision == BF16:
        # As for INT8, this only catches a broken graph. The drift judges its accuracy.
        return judge(pipeline, "int8", measured)
    is_loose = is_last_resort and backend.precision == "fp32"
    return judge(pipeline, "fp16" if is_loose else backend.precision, measured)


def require_int8_as_at_export(backend: Backend, bundle: Bundle, graph: Graph) -> None:
    """Sums that saturate lose faint objects, and yet keep the tolerances and the scenes' counts."""
    pipeline = bundle.manifest.pipeline
    reference = bundle.reference(graph)
    with refusing_nan():
        found = pipeline.differences(reference.outputs, backend.run(reference.inputs))
    for name, tolerance in pipeline.tolerances["int8"].items():
        allowed = _ERROR_FACTOR * graph.parity[name] + _ERROR_MARGIN * tolerance
        # A count flips on any rounding, and is judged by its drift.
        if name != "count_share" and found[name] > allowed:
            raise ParityError(
                f"differs from PyTorch in {name} by {found[name]:.3g} here, "
                f"and by {graph.parity[name]:.3g} at export"
            )


def reference_case(
    pipeline: Pipeline, reference: Reference, size: int, shift: int, all_classes: bool
) -> Reference:
    """`size` of the reference's rows, and its classes, from number `shift` on and round again."""
    rows = (np.arange(size) + shift) % len(reference.inputs["tiles"])
    classes = pipeline.longest_lists.get("text", 1) if all_classes else 1
    slots = list(range(shift, shift + classes))
    return Reference(
        pipeline.take_slots(take_rows(reference.inputs, rows), slots),
        pipeline.take_slots(take_rows(reference.outputs, rows), slots),
    )


@contextmanager
def refusing_nan() -> Iterator[None]:
    try:
        yield
    except NonFiniteError as error:
        raise ParityError("gives NaN or infinity") from error
