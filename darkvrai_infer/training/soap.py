"""SOAP (Vyas et al., 2024): Adam in the eigenbases of each layer's gradient covariances.

Parameters of equal shape are stacked, so that a step takes few kernels and no synchronization.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

BETAS = (0.95, 0.99)
WEIGHT_DECAY = 0.01  # of matrices


class ParameterStack:
    """The optimizer state of matrices of one shape, or of all vectors if `shape` is None."""

    def __init__(self, parameters: list[Tensor], shape: tuple[int, int] | None) -> None:
        self.parameters, self.sizes = parameters, [parameter.numel() for parameter in parameters]
        stack_shape = (len(parameters), *shape) if shape else (sum(self.sizes),)
        self.mean, self.square = (parameters[0].new_zeros(stack_shape) for _ in range(2))
        self.bases = [
            torch.eye(size, device=self.mean.device).repeat(len(parameters), 1, 1)
            for size in shape or ()
        ]
        self.covariances = [torch.zeros_like(basis) for basis in self.bases]

    def get_state_views(self, index: int) -> dict[str, Tensor]:
        """Return views of the state of `parameters[index]`, by their names in a checkpoint."""
        row_count = len(self.parameters[index])
        views = {
            name: moment.view(-1).split(self.sizes)[index].view(row_count, -1)
            for name, moment in (("mean", self.mean), ("square", self.square))
        }
        for axis, (basis, covariance) in enumerate(zip(self.bases, self.covariances, strict=True)):
            views |= {f"basis{axis}": basis[index], f"covariance{axis}": covariance[index]}
        return views

    def update_parameters(self, learning_rate: Tensor, bias_correction: Tensor) -> None:
        """Update the state and the parameters from their `grad`. Both arguments are scalars."""
        gradients: list[Any] = [parameter.grad for parameter in self.parameters]
        gradient = torch.cat([gradient.flatten() for gradient in gradients]).view_as(self.mean)
        mean, rotated = self.mean.lerp_(gradient, 1 - BETAS[0]), gradient
        if self.bases:
            left, right = self.bases
            mean, rotated = (left.mT @ matrix @ right for matrix in (mean, gradient))
        self.square.lerp_(rotated.square(), 1 - BETAS[1])
        update = mean / (self.square.sqrt() + 1e-9) * (learning_rate * bias_correction)
        if self.bases:
            update = left @ update @ right.mT
            for covariance, matrix in zip(self.covariances, (gradient, gradient.mT), strict=True):
                covariance.baddbmm_(matrix, matrix.mT, beta=BETAS[1], alpha=1 - BETAS[1])
            torch._foreach_mul_(self.parameters, 1 - learning_rate * WEIGHT_DECAY)
        updates = zip(update.view(-1).split(self.sizes), self.parameters, strict=True)
        torch._foreach_sub_(self.parameters, [x.view(parameter.shape) for x, parameter in updates])

    def refresh_bases(self) -> None:
        """Recompute the eigenbases, and project the second moments onto them."""
        for axis, (basis, covariance) in enumerate(zip(self.bases, self.covariances, strict=True)):
            normalized = covariance.double() / (covariance.amax((1, 2), keepdim=True) + 1e-30)
            # Distinct eigenvalues make the decomposition of a singular matrix converge.
            ridge = torch.linspace(1e-9, 2e-9, basis.shape[1], device=basis.device).diag()
            new_basis = torch.linalg.eigh(normalized + ridge).eigenvectors.float()
            overlap = (new_basis.mT @ basis).square()
            self.square.copy_(self.square @ overlap.mT if axis else overlap @ self.square)
            basis.copy_(new_basis)


class Soap(torch.optim.Optimizer):
    """`lr` is a scalar tensor. Call `refresh_bases` after each `step`."""

    def __init__(self, parameters: Iterable[Tensor], lr: Tensor) -> None:
        super().__init__(parameters, {"lr": lr})
        self.step_count = torch.zeros_like(lr)
        by_shape = defaultdict(list)
        for parameter in self.param_groups[0]["params"]:
            shape = len(parameter), parameter[0].numel()
            by_shape[shape if min(shape) > 1 else None].append(parameter)
        self.stacks = [ParameterStack(group, shape) for shape, group in by_shape.items()]
        for stack in self.stacks:
            for index, parameter in enumerate(stack.parameters):
                self.state[parameter] = {"step": self.step_count, **stack.get_state_views(index)}

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update all parameters, each of which must have a gradient. `closure` is ignored."""
        step = self.step_count.add_(1)
        bias_correction = (1 - BETAS[1] ** step).sqrt() / (1 - BETAS[0] ** step)
        for stack in self.stacks:
            stack.update_parameters(self.param_groups[0]["lr"], bias_correction)

    def refresh_bases(self, step_count: int) -> None:
        """Recompute the eigenbases if they are due after `step_count` steps. It synchronizes."""
        if step_count in (5, 15) or step_count % (50 if step_count < 1000 else 200) == 0:
            for stack in self.stacks:
                stack.refresh_bases()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Copy the state in place, since it consists of views of the stacks."""
        for index, state in state_dict["state"].items():
            for name, tensor in state.items():
                self.state[self.param_groups[0]["params"][index]][name].copy_(tensor)
