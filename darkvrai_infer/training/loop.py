"""The training loop."""

import logging
import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from ..errors import InputError, error_context
from ..imaging.metrics import compute_psnr
from ..model.config import ModelConfig
from ..model.network import DarkVRAI
from ..model.noise_estimator import NoiseEstimator
from ..model.weights import Weights, load_shipped_estimator, save_weights
from ..options import DEFAULT_OPTIONS, Options
from ..runtime.allocator import configure_allocator
from ..runtime.devices import select_device
from ..runtime.distributed import ProcessGroup, get_process_group
from ..runtime.progress import create_progress_bar
from .checkpoint import CHECKPOINT_NAME, TrainingState
from .examples import Example
from .recipe import Recipe
from .trainer import Trainer
from .training_data import TrainingData
from .training_log import compute_validation_scores, write_log

log = logging.getLogger(__name__)

WEIGHTS_NAME, LOG_NAME = "model.safetensors", "log.csv"
CHECKPOINT_SECONDS = 60
LOG_INTERVAL = 100  # steps
VALIDATION_COUNT = 4  # after step 0, unless `validate_every` is set
ETA_DELAY_SECONDS = 15


@dataclass(frozen=True)
class TrainingResult:
    """The path of the best weights, and validation scores in dB."""

    path: Path
    noisy_psnr: float
    initial_psnr: float
    final_psnr: float
    psnr: float  # of the best weights


def train(
    config: ModelConfig,
    recipe: Recipe,
    output: Path,
    *,
    photos: Path | None = None,
    videos: Path | None = None,
    data: Path | None = None,
    clean: Path | None = None,
    options: Options = DEFAULT_OPTIONS,
    scenes: Sequence[str] = (),
    hold_out: Sequence[str] = (),
    cache: Path | None = None,
    init: Weights | None = None,
    device: str | None = None,
    workers: int | None = None,
    validate_every: int | None = None,
    compile_network: bool = False,
    float16: bool = False,
    command: str | None = None,
    progress_bar: bool = False,
) -> TrainingResult:
    """Train or resume the run in the directory `output`. Keywords match the `train` options.

    `command` is stored in the weights' metadata.
    """
    process_group, torch_device = get_process_group(), select_device(device)
    if recipe.batch % process_group.world_size:
        raise InputError(
            f"--batch={recipe.batch} is not a multiple of "
            f"the process count, {process_group.world_size}"
        )
    configure_allocator()
    training_data = TrainingData(
        config,
        recipe,
        photos,
        videos,
        data,
        cache or output / "patches",
        torch_device,
        workers,
        clean,
        options,
        scenes,
        hold_out,
    )
    origin = {"started_from": init.description["sha256"]} if init else {}
    trainer = _create_trainer(config, training_data.recipe, init, bool(data), torch_device)
    state = TrainingState(trainer, training_data.describe_sources() | origin)
    process_group.run_on_all_ranks(lambda: _resume_run(state, output))
    if not state.progress.step:  # this also detects an unwritable `output` early
        process_group.run_on_main_process(lambda: state.save_checkpoint(output / CHECKPOINT_NAME))
    if trainer.recipe.crop < recipe.crop:
        log.info(f"Patches shrink to {2 * trainer.recipe.crop} pixels, to fit the smallest frames")
    training_data.prepare_recordings(trainer.estimator, process_group, progress_bar)
    if compile_network:
        trainer.compile_network()
    validation = training_data.load_validation_examples() if process_group.is_main_process else []
    run = TrainingRun(state, validation, output, process_group, validate_every, float16, command)
    if not state.progress.log:
        run.record_progress({}, is_validated=True)
    if run.get_progress_fraction() < 1:
        with torch.backends.cudnn.flags(enabled=True, benchmark=True):
            run.take_steps(training_data, progress_bar)
    return process_group.run_on_main_process(run.get_result)


def _create_trainer(
    config: ModelConfig, recipe: Recipe, init: Weights | None, has_data: bool, device: torch.device
) -> Trainer:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(recipe.seed)
        network, estimator = DarkVRAI(config), NoiseEstimator()
    if init:
        with error_context(
            init.name, "--init has a different network architecture from the one to train"
        ):
            network.load_state_dict(init.network.state_dict())
        estimator.load_state_dict(init.noise_estimator.state_dict())
    elif has_data or not recipe.train_estimator:  # recordings are prepared before the first step
        estimator = load_shipped_estimator()
    return Trainer(network.to(device), estimator.to(device), recipe)


def _resume_run(state: TrainingState, output: Path) -> None:
    if (output / CHECKPOINT_NAME).exists():
        state.load_checkpoint(output / CHECKPOINT_NAME)
        log.info(f"Resuming at step {state.progress.step}")
    elif existing := [
        output / name for name in (WEIGHTS_NAME, LOG_NAME) if (output / name).exists()
    ]:
        raise InputError(
            f"{existing[0]}: already exists, and would be overwritten; "
            "set --output to another directory"
        )


@dataclass
class TrainingRun:
    """Takes the steps of a run, and writes its checkpoint, log and best weights to `output`."""

    state: TrainingState
    validation: list[Example]  # empty except on the main process
    output: Path
    process_group: ProcessGroup
    validate_every: int | None
    float16: bool
    command: str | None

    def get_progress_fraction(self) -> float:
        """Return the completed fraction of the run."""
        progress = self.state.progress
        return self.state.trainer.recipe.get_progress_fraction(progress.step, progress.seconds)

    def take_steps(self, training_data: TrainingData, progress_bar: bool) -> None:
        """Train until the recipe's budget is spent."""
        state, progress, recipe = self.state, self.state.progress, self.state.trainer.recipe
        pool = training_data.create_scene_pool(progress.step)  # not counted as training time
        if pool:
            pool.tensors["noise"][: len(state.pool_noise)] = state.pool_noise.to(pool.device)
        batches = training_data.iter_batches(pool, progress.step, self.process_group)
        start_time, last_save_seconds = time.monotonic() - progress.seconds, progress.seconds
        initial_seconds, initial_fraction = progress.seconds, self.get_progress_fraction()
        losses: list[Tensor] = []
        total, is_eta_logged = None if recipe.minutes else recipe.steps, False
        with create_progress_bar(
            progress_bar, "step", total=total, initial=progress.step, smoothing=0
        ) as bar:
            while (previous_fraction := self.get_progress_fraction()) < 1:
                rate = recipe.get_learning_rate(progress.step, previous_fraction)
                losses.append(
                    state.trainer.take_step(
                        next(batches), pool, progress.step, rate, self.process_group
                    )
                )
                progress.step += 1
                if pool:
                    pool.advance_to_step(progress.step)
                    state.pool_noise = pool.tensors["noise"][: pool.scene_count]
                # Every rank uses the elapsed time of rank 0, so that their schedules match.
                progress.seconds = self.process_group.gather(time.monotonic() - start_time)[0]
                fraction, elapsed = self.get_progress_fraction(), progress.seconds - initial_seconds
                bar.update()
                if elapsed > ETA_DELAY_SECONDS and not is_eta_logged:
                    remaining = elapsed / (fraction - initial_fraction) * max(0, 1 - fraction)
                    log.info(f"Expect about {remaining / 60:.0f} more minutes")
                    is_eta_logged = True
                is_validated = self._is_validation_due(previous_fraction, fraction)
                if is_validated or progress.step % LOG_INTERVAL == 0:
                    loss = round(float(torch.stack(losses).nanmean()), 5)
                    self.record_progress({"learning_rate": rate, "loss": loss}, is_validated)
                    losses.clear()
                if is_validated or progress.seconds - last_save_seconds > CHECKPOINT_SECONDS:
                    self.process_group.run_on_main_process(
                        lambda: state.save_checkpoint(self.output / CHECKPOINT_NAME)
                    )
                    last_save_seconds = progress.seconds

    def record_progress(self, values: dict[str, float], is_validated: bool) -> None:
        """Append `values` to the log. If `is_validated`, add scores, and save better weights."""
        progress = self.state.progress

        def write_files() -> dict[str, float]:
            row = {"step": progress.step, "seconds": round(progress.seconds, 1), **values}
            if is_validated:
                row |= compute_validation_scores(self.state.trainer, self.validation)
                log.info(f"Step {progress.step}: validation {row['validation_psnr']:.2f} dB")
                if row["validation_psnr"] >= max(self._get_scores(), default=-math.inf):
                    self._save_weights(row["validation_psnr"])
            write_log(self.output / LOG_NAME, [*progress.log, row])
            return row

        progress.log.append(self.process_group.run_on_main_process(write_files))

    def get_result(self) -> TrainingResult:
        """Return the scores so far. Call it on the main process."""
        scores, path = self._get_scores(), self.output / WEIGHTS_NAME
        if not path.exists():  # the best weights were moved, so write the last ones
            self._save_weights(scores[-1])
        return TrainingResult(path, self._compute_noisy_psnr(), scores[0], scores[-1], max(scores))

    def _is_validation_due(self, previous_fraction: float, fraction: float) -> bool:
        if self.validate_every:
            return fraction >= 1 or self.state.progress.step % self.validate_every == 0
        return int(previous_fraction * VALIDATION_COUNT) < int(fraction * VALIDATION_COUNT)

    def _get_scores(self) -> list[float]:
        rows = self.state.progress.log
        return [row["validation_psnr"] for row in rows if "validation_psnr" in row]

    def _compute_noisy_psnr(self) -> float:
        return statistics.fmean(compute_psnr(x["frames"][-1], x["target"]) for x in self.validation)

    def _save_weights(self, psnr: float) -> None:
        trainer, progress = self.state.trainer, self.state.progress
        device = trainer.network.outro.weight.device
        provenance = {
            "command": self.command,
            "recipe": trainer.recipe.model_dump(),
            "data": self.state.data_description,
            "budget": {
                "steps": progress.step,
                "minutes": round(progress.seconds / 60, 1),
                "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU",
                "processes": self.process_group.world_size,
                "threads": torch.get_num_threads(),
            },
            "validation": {
                "noisy_psnr": round(self._compute_noisy_psnr(), 2),
                "psnr": round(psnr, 2),
            },
        }
        path = self.output / WEIGHTS_NAME
        save_weights(path, trainer.network, trainer.estimator, provenance, self.float16)
