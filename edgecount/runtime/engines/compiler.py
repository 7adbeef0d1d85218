"""Compiling an ONNX graph into a serialised engine, through Polygraphy."""

import logging
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from edgecount.runtime.backends.tensorrt_log import tensorrt_errors
from edgecount.runtime.engines.library import Library
from edgecount.runtime.errors import BuildError, first_line
from edgecount.runtime.families.base import Lengths
from edgecount.runtime.files import write_atomically
from edgecount.runtime.manifest import FP32_SCOPE
from edgecount.runtime.progress import Bar

DEFAULT_WORKSPACE = 1 << 30

_ARITHMETIC_LAYERS = (
    "ACTIVATION",
    "CONVOLUTION",
    "ELEMENTWISE",
    "MATRIX_MULTIPLY",
    "REDUCE",
    "RESIZE",
    "UNARY",
)
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BuildSettings:
    max_batch: int
    workspace: int = DEFAULT_WORKSPACE
    """The most bytes that any one layer may use as scratch memory."""
    weakly_typed: bool = False
    """Take an FP32 graph and let TensorRT 10 choose FP16, except in the norms."""
    compute_capability: tuple[int, int] | None = None
    """For TensorRT-RTX: the GPU to compile for, instead of the present one."""


def compile_engine(
    library: Library,
    graph: Path,
    settings: BuildSettings,
    free_axes: dict[str, dict[int, Lengths]],
    timing_cache: Path | None,
    bar: Bar,
) -> bytes:
    """`free_axes` are the pipeline's."""
    polygraphy = library.polygraphy()
    with tensorrt_errors(BuildError, f"TensorRT cannot compile {graph.name}: "):
        builder, network, parser = polygraphy.network_from_onnx_path(
            str(graph), strongly_typed=not settings.weakly_typed
        )
        if settings.weakly_typed:
            _keep_fragile_layers_in_fp32(library.trt, network)
        monitor = _monitor(library.trt, bar)
        profile = _profile(polygraphy, network, settings.max_batch, free_axes)
        config = _configure(library, profile, settings, timing_cache, monitor)(builder, network)
        plan = bytes(polygraphy.engine_bytes_from_network((builder, network, parser), config))
    if timing_cache and not library.is_rtx:
        _store_timings(config.get_timing_cache(), timing_cache)
    return plan


def _store_timings(timings: Any, path: Path) -> None:
    try:
        if timings is None:
            # TensorRT refused the cache, as it does one from a similar device of the same name.
            path.unlink(missing_ok=True)
        else:
            write_atomically(path, bytes(timings.serialize()))
    except OSError as error:
        _log.warning("%s: %s, so the next build takes as long", path, first_line(error))


def _profile(
    polygraphy: Any, network: Any, max_batch: int, free_axes: dict[str, dict[int, Lengths]]
) -> Any:
    profile = polygraphy.Profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        free = {0: Lengths(1, max_batch, max_batch)} | free_axes.get(tensor.name, {})
        axes = [free[axis] if size < 0 else (size,) * 3 for axis, size in enumerate(tensor.shape)]
        profile.add(tensor.name, *zip(*axes, strict=True))
    return profile


def _configure(
    library: Library, profile: Any, settings: BuildSettings, timing_cache: Path | None, monitor: Any
) -> Any:
    polygraphy, trt = library.polygraphy(), library.trt
    common = {
        "profiles": [profile],
        "memory_pool_limits": {trt.MemoryPoolType.WORKSPACE: settings.workspace},
        "progress_monitor": monitor,
    }
    if not library.is_rtx:
        return polygraphy.CreateConfig(
            fp16=settings.weakly_typed,
            precision_constraints="obey" if settings.weakly_typed else None,
            load_timing_cache=str(timing_cache) if timing_cache and timing_cache.exists() else None,
            **common,
        )
    target = settings.compute_capability
    create = import_module("polygraphy.backend.tensorrt_rtx").CreateConfigRTX(
        use_gpu=target is None, compute_capabilities=[target] if target else None, **common
    )
    # Unlike CreateConfig it leaves TF32 on, which would make "fp32" as coarse as FP16.
    return polygraphy.PostprocessConfig(
        create, lambda _builder, _network, config: config.clear_flag(trt.BuilderFlag.TF32)
    )


def _keep_fragile_layers_in_fp32(trt: Any, network: Any) -> None:
    arithmetic = [getattr(trt.LayerType, name) for name in _ARITHMETIC_LAYERS]
    for layer in network:
        marked = FP32_SCOPE in layer.name and layer.type in arithmetic
        # Shape arithmetic is in integers, and must be left alone.
        if (marked or layer.type == trt.LayerType.NORMALIZATION) and (
            layer.get_output(0).dtype == trt.DataType.FLOAT
        ):
            layer.precision = trt.DataType.FLOAT
            layer.set_output_type(0, trt.DataType.FLOAT)


def _monitor(trt: Any, bar: Bar) -> Any:
    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.IProgressMonitor.__init__(self)
            self._steps: dict[str, int] = {}

        def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
            self._steps[phase_name] = num_steps

        def step_complete(self, phase_name: str, step: int) -> bool:
            bar.update(0, f"{phase_name} {step + 1}/{self._steps.get(phase_name, '?')}")
            return True

        def phase_finish(self, phase_name: str) -> None:
            self._steps.pop(phase_name, None)

    return Monitor()
