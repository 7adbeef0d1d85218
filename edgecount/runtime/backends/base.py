"""The contract that every way of running a graph keeps."""

from abc import ABC, abstractmethod
from typing import TypeVar

import numpy as np

from edgecount.runtime.errors import NonFiniteError
from edgecount.runtime.families.base import Tensors, join_rows, take_rows
from edgecount.runtime.manifest import Shortcuts

_Self = TypeVar("_Self", bound="Backend")


class Backend(ABC):
    """Runs one graph at one precision, and owns the memory for it until it is closed."""

    name: str
    precision: str
    device: str
    max_batch: int
    concurrent_runs = 1
    """How many threads may be in `run_batch` at once, so that their work overlaps."""
    gains_by_batching = False
    """Whether rows take less time together than one after another."""
    is_on_cpu = False
    """If so, a pixel costs the network far more than it costs the host to leave it out."""
    shortcuts = Shortcuts()
    """Those of its graph, whose tiling a `Predictor` takes over."""

    @abstractmethod
    def run_batch(self, inputs: Tensors) -> Tensors:
        """Run 1 to `max_batch` rows and wait for them. The caller owns the returned arrays."""

    @abstractmethod
    def close(self) -> None:
        """Release all memory. Closing twice is harmless."""

    def run(self, inputs: Tensors) -> Tensors:
        """Run any number of rows in bounded batches; a non-finite output is an error."""
        return self.joined([self.run_batch(batch) for batch in self.split(inputs)])

    def split(self, inputs: Tensors) -> list[Tensors]:
        """Into batches for `run_batch`."""
        starts = range(0, len(inputs["tiles"]), self.max_batch)
        return [take_rows(inputs, slice(start, start + self.max_batch)) for start in starts]

    def joined(self, batches: list[Tensors]) -> Tensors:
        """The outputs for what `split` gave; raises if one is not finite."""
        outputs = join_rows(batches)
        for name, values in outputs.items():
            if not np.isfinite(values).all():
                raise NonFiniteError(
                    f"{self.name} ({self.precision}) gave NaN or infinity in '{name}', "
                    "so there is no count"
                )
        return outputs

    def __str__(self) -> str:
        how = f"{self.precision}, {self.shortcuts}" if self.shortcuts else self.precision
        return f"{self.name} ({how}) on {self.device}"

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
