"""One training step of the network and of its noise estimator, as `train` and `adapt` take it."""

from functools import partial

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ..model.alignment import AlignmentUnit
from ..model.attention import BfaBlock
from ..model.boss import BossBlock
from ..model.nafnet import NafBlock
from ..model.network import DarkVRAI
from ..model.noise_estimator import NoiseEstimator
from ..runtime.distributed import ProcessGroup
from .examples import Example, predict_batch
from .learner import Learner
from .losses import compute_estimator_loss, compute_l1_ms_ssim_loss, compute_log_mse_loss
from .recipe import Recipe
from .scene_pool import ScenePool

ESTIMATOR_RATE_RATIO = 0.4  # of the noise estimator's learning rate to the network's


class Trainer:
    """Trains `network` and `estimator` in place, on their device."""

    def __init__(self, network: DarkVRAI, estimator: NoiseEstimator, recipe: Recipe) -> None:
        self.network, self.estimator, self.recipe = network, estimator, recipe
        compute_loss = partial(_compute_network_loss, recipe.loss)
        self.network_learner = Learner(
            network, compute_loss, recipe.optimiser, recipe.gradient_clip
        )
        self.estimator_learner = Learner(estimator, compute_estimator_loss)
        for module in network.modules() if recipe.recompute else ():
            if isinstance(module, AlignmentUnit | BfaBlock | BossBlock | NafBlock):
                module.forward = partial(  # type: ignore[method-assign]
                    checkpoint, module.forward, use_reentrant=False, preserve_rng_state=False
                )

    def compile_network(self) -> None:
        """Apply `torch.compile` to the blocks that make up most of a deep network."""
        for module in self.network.modules():
            if type(module) in (BfaBlock, NafBlock):
                module.forward = torch.compile(module.forward, dynamic=False)

    def take_step(
        self,
        batch: Example,
        pool: ScenePool | None,
        step: int,
        learning_rate: float,
        process_group: ProcessGroup,
    ) -> Tensor:
        """Train the network on `batch`, and the estimator on `pool`. Return the network's loss.

        The estimator's results replace the scenes' noise, so the network learns their errors.
        """
        (loss,) = self.network_learner.take_step(batch, step, learning_rate, process_group)
        if pool and self.recipe.train_estimator:
            scenes = pool.sample_estimator_batch(step)
            _, estimates = self.estimator_learner.take_step(  # every rank has the same pool
                scenes, step, ESTIMATOR_RATE_RATIO * learning_rate, ProcessGroup()
            )
            pool.store_estimates(scenes, estimates)
        return loss


def _compute_network_loss(name: str, network: DarkVRAI, batch: Example) -> tuple[Tensor]:
    restored, target = predict_batch(network, batch), batch["target"]
    if name == "log_mse":
        return (compute_log_mse_loss(restored, target, batch["frames"][:, -1], batch["weight"]),)
    return (compute_l1_ms_ssim_loss(restored, target),)
