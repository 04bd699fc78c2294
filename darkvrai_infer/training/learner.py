"""A module with its loss and optimizer. A step never synchronizes, so it runs as CUDA graphs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ..runtime.cuda_graphs import GraphedFunction
from ..runtime.distributed import ProcessGroup
from .examples import Example
from .soap import Soap

MAX_LOSS_SCALE = 2.0**16  # keeps float16 gradients from underflowing
LOSS_SCALE_GROWTH = 2 ** (1 / 1000)  # per step; an overflow halves the scale


class Learner[Module: nn.Module]:
    """`compute_loss` maps the module and a batch to a scalar loss, then any other outputs."""

    def __init__(
        self,
        module: Module,
        compute_loss: Callable[[Module, Example], tuple[Tensor, ...]],
        optimizer_name: str = "soap",
        gradient_clip: float | None = 1.0,
    ) -> None:
        self.module, self.compute_loss, self.gradient_clip = module, compute_loss, gradient_clip
        self.parameters = list(module.parameters())
        rate = self.parameters[0].new_zeros(())
        self.loss_scale = torch.full_like(rate, MAX_LOSS_SCALE)
        self.optimizer: torch.optim.Optimizer = (
            Soap(self.parameters, rate)
            if optimizer_name == "soap"
            else torch.optim.Adam(self.parameters, rate, capturable=rate.is_cuda)
        )
        self._run_backward = GraphedFunction(self._compute_gradient)
        self._run_optimizer = GraphedFunction(self._apply_gradient)

    def take_step(
        self, batch: Example, step: int, learning_rate: float, process_group: ProcessGroup
    ) -> list[Tensor]:
        """Update the module on `batch`, and return the outputs of `compute_loss`."""
        self.optimizer.param_groups[0]["lr"].fill_(learning_rate)
        gradient, outputs = self._run_backward(batch)
        self._run_optimizer(process_group.average_tensor(gradient))
        if isinstance(self.optimizer, Soap):
            self.optimizer.refresh_bases(step + 1)
        return outputs

    def get_optimizer_tensors(self) -> dict[str, Tensor]:
        """Return the optimizer's state, named by parameter index and field, as in `0.mean`."""
        states = self.optimizer.state_dict()["state"]
        return {f"{i}.{name}": x for i, state in states.items() for name, x in state.items()}

    def load_optimizer_tensors(self, tensors: dict[str, Tensor]) -> None:
        """Restore the result of `get_optimizer_tensors`."""
        states: dict[int, Any] = {}
        for key, tensor in tensors.items():
            index, name = key.split(".")
            states.setdefault(int(index), {})[name] = tensor
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": states})

    def _compute_gradient(self, batch: Example) -> tuple[Tensor, list[Tensor]]:
        outputs = self.compute_loss(self.module, batch)
        scaled_loss = outputs[0] * self.loss_scale
        gradients = torch.autograd.grad(scaled_loss, self.parameters, materialize_grads=True)
        gradient = torch.cat([gradient.flatten() for gradient in gradients]).div_(self.loss_scale)
        return gradient, [output.detach() for output in outputs]

    def _apply_gradient(self, gradient: Tensor) -> None:
        """Clip the flat `gradient`, replace it with 0 if it overflowed, and take a step."""
        norm = torch.linalg.vector_norm(gradient)
        is_finite = norm.isfinite()
        self.loss_scale.mul_(torch.where(is_finite, LOSS_SCALE_GROWTH, 0.5))
        self.loss_scale.clamp_(1, MAX_LOSS_SCALE)
        if self.gradient_clip:
            gradient = gradient / (norm / self.gradient_clip).clamp_min(1)
        chunks = gradient.where(is_finite, 0).split([p.numel() for p in self.parameters])
        for parameter, chunk in zip(self.parameters, chunks, strict=True):
            parameter.grad = chunk.view(parameter.shape)
        self.optimizer.step()
        self.optimizer.zero_grad()
