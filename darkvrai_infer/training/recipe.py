"""The training hyperparameters of each preset."""

import math
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from ..constants import TILE_ALIGNMENT

PositiveFiniteFloat = Annotated[float, Field(gt=0, allow_inf_nan=False)]
FINE_TUNING_RATE_FACTOR = 0.2  # of the preset's learning rate, when starting from trained weights


class Recipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    steps: PositiveInt = 11_000
    minutes: PositiveFiniteFloat | None = None  # if set, replaces `steps` in the schedule
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    batch: PositiveInt = 4
    # In packed pixels.
    crop: Annotated[int, Field(ge=TILE_ALIGNMENT, le=128, multiple_of=TILE_ALIGNMENT)] = 64
    flips: bool = True
    optimiser: Literal["soap", "adam"] = "soap"
    learning_rate: PositiveFiniteFloat = 3e-3
    warm_up_steps: PositiveInt = 50  # of the linear schedule
    schedule: Literal["linear", "cosine"] = "linear"
    loss: Literal["log_mse", "l1_ms_ssim"] = "log_mse"
    gradient_clip: PositiveFiniteFloat | None = 1.0
    steps_per_scene: PositiveInt = 7
    pool_scenes: PositiveInt = 256
    validation_scenes: PositiveInt = 48
    # The fraction of examples that are simulated, if there are recordings.
    simulated_share: Annotated[float, Field(ge=0, le=1)] = 0.0
    recompute: bool = False  # activation checkpointing
    train_estimator: bool = False  # on the simulated scenes

    def get_progress_fraction(self, step: int, seconds: float) -> float:
        """Return the completed fraction of the run: by `seconds` if `minutes` is set."""
        return seconds / 60 / self.minutes if self.minutes else step / self.steps

    def get_learning_rate(self, step: int, progress: float) -> float:
        """Return the scheduled rate. `progress` is the completed fraction, from 0 to 1."""
        if self.schedule == "cosine":
            return 1e-6 + (self.learning_rate - 1e-6) * (1 + math.cos(math.pi * progress)) / 2
        return self.learning_rate * min((step + 1) / self.warm_up_steps, 1, (1 - progress) / 0.8)


RECIPES = {
    "fast": Recipe(
        steps=47_000, learning_rate=4e-3, steps_per_scene=20, pool_scenes=512, train_estimator=True
    ),
    "full": Recipe(
        steps=40_000, learning_rate=6e-4, warm_up_steps=200, recompute=True, train_estimator=True
    ),
    "paper": Recipe(
        steps=300_000,
        crop=128,
        flips=False,
        optimiser="adam",
        learning_rate=2e-4,
        schedule="cosine",
        loss="l1_ms_ssim",
        gradient_clip=None,
        steps_per_scene=2,
        recompute=True,
    ),
}
