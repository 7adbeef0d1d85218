"""The plain PyTorch network behind the runtime's backend contract: the reference for all else."""

import torch
from torch import nn

from edgecount.models.family import Family
from edgecount.runtime.backends.base import Backend
from edgecount.runtime.families.base import Pipeline, Tensors
from edgecount.runtime.hardware import processor_name


class TorchBackend(Backend):
    """Runs eagerly, on the device and at the precision that the network's weights have."""

    name = "pytorch"

    def __init__(self, family: Family, network: nn.Module, pipeline: Pipeline, max_batch: int):
        self._family = family
        self._network = network
        self._pipeline = pipeline
        weight = next(network.parameters())
        self._device = weight.device
        self.precision = "fp16" if weight.dtype == torch.float16 else "fp32"
        self.device = (
            torch.cuda.get_device_name(weight.device) if weight.is_cuda else processor_name()
        )
        self.max_batch = max_batch

    @torch.no_grad()
    def run_batch(self, inputs: Tensors) -> Tensors:
        tensors = {name: torch.tensor(array, device=self._device) for name, array in inputs.items()}
        outputs = self._family.run(self._network, self._pipeline, tensors)
        # Copying to the host waits for the GPU, so timings around this call are honest.
        return {name: tensor.float().contiguous().cpu().numpy() for name, tensor in outputs.items()}

    def close(self) -> None:
        """The network belongs to the caller."""
