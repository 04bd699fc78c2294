"""`adapt`: fine-tunes a model to the noise of the user's own footage."""

import math
import time
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

import torch

from ...constants import WINDOW_LENGTH
from ...errors import InputError, error_context
from ...model.weights import Weights, save_weights
from ...options import DEFAULT_OPTIONS, Options
from ...restore.model_loader import Model
from ...runtime.atomic import find_existing_ancestor
from ...runtime.distributed import ProcessGroup
from ...runtime.progress import create_progress_bar
from ..recipe import Recipe
from ..scene_pool import TRAINING_STREAM, SceneDataset, ScenePool
from ..trainer import Trainer
from .empirical_noise import NoiseSamples, extract_noise_samples, simulate_camera_clip
from .excerpts import MIN_EXCERPT_LENGTH, find_excerpts
from .held_out_validation import RESTORATION_COUNT, HeldOutSample, estimate_gain, restore_frames

LEARNING_RATE = 1e-3
NOISE_EXTRACTION_TIME_FRACTION = 0.12  # of `minutes`; no further excerpt is read after it
MAX_EXCERPT_COUNT = 16
MAX_HELD_OUT_COUNT = 4


@dataclass(frozen=True)
class AdaptationResult:
    path: Path
    gain: float  # dB, estimated with held-out noise
    improved: bool  # if not, the file contains the initial weights
    steps: int


def adapt(
    model: Model,
    sources: str | Path | Sequence[str | Path],
    output: str | Path,
    minutes: float = 3,
    options: Options = DEFAULT_OPTIONS,
    *,
    progress_bar: bool = False,
) -> AdaptationResult:
    """Fine-tune `model` to the noise of `sources`, and write `output`, in about `minutes`."""
    if not 0 < minutes < math.inf:
        raise InputError(f"minutes must be a number above 0, not {minutes:g}")
    start_time, output = time.monotonic(), Path(output)
    paths = [Path(path) for path in ([sources] if isinstance(sources, str | Path) else sources)]
    _validate_output_path(output)
    sample_sets, held_out = _collect_noise_samples(
        model, paths, options, start_time + 60 * minutes * NOISE_EXTRACTION_TIME_FRACTION
    )

    timing_start = time.monotonic()
    restore_frames(model, held_out[0], held_out[0].frames, [0])
    validation_seconds = (time.monotonic() - timing_start) * RESTORATION_COUNT * len(held_out)
    deadline = start_time + 60 * minutes - min(validation_seconds, 20 * minutes)
    weights, step_count = _fine_tune(model, sample_sets, minutes, deadline, progress_bar)
    estimate = estimate_gain(model, replace(model, weights=weights), held_out)

    record = {
        "started_from": model.weights.description["sha256"],
        "minutes": minutes,
        "steps": step_count,
        "excerpts": len(sample_sets),
        "held_out_gain": round(estimate.gain, 2),
        "standard_error": round(estimate.standard_error, 2),
        "kept_starting_weights": not estimate.is_significant,
    }
    selected = weights if estimate.is_significant else model.weights
    _validate_output_path(output)
    save_weights(
        output,
        selected.network,
        selected.noise_estimator,
        {**selected.description, "adaptation": record},
    )
    return AdaptationResult(output, estimate.gain, estimate.is_significant, step_count)


def _validate_output_path(output: Path) -> None:
    if output.exists():
        raise InputError(
            f"{output}: already exists, and would be overwritten; set --output to another file"
        )
    with error_context(output, "cannot be written"):
        TemporaryFile(dir=find_existing_ancestor(output)).close()


@torch.no_grad()
def _collect_noise_samples(
    model: Model, paths: list[Path], options: Options, deadline: float
) -> tuple[list[NoiseSamples], list[HeldOutSample]]:
    sample_sets: list[NoiseSamples] = []
    held_out: list[HeldOutSample] = []
    for frames, conditions in find_excerpts(model, paths, options):
        if samples := extract_noise_samples(frames, conditions, model.estimate_noise):
            training, validation = samples.split()
            sample_sets.append(training)
            if len(held_out) < MAX_HELD_OUT_COUNT:
                held_out.append(HeldOutSample(frames[:WINDOW_LENGTH], validation))
            if time.monotonic() > deadline or len(sample_sets) == MAX_EXCERPT_COUNT:
                break
    if not sample_sets:
        raise InputError(
            f"{', '.join(map(str, paths))}: contains no shot of {MIN_EXCERPT_LENGTH} "
            "or more frames with measurable noise"
        )
    return sample_sets, held_out


def _fine_tune(
    model: Model,
    sample_sets: list[NoiseSamples],
    minutes: float,
    deadline: float,
    progress_bar: bool,
) -> tuple[Weights, int]:
    config = model.weights.network.config
    recipe = Recipe(
        learning_rate=LEARNING_RATE,
        flips=False,  # a transpose would swap column noise and row noise
        pool_scenes=min(256, max(4, round(40 * minutes))),
        recompute=config.stride == 1,
        train_estimator=True,
    )
    network, estimator = deepcopy((model.weights.network, model.weights.noise_estimator))
    simulate_clip = partial(simulate_camera_clip, sample_sets)
    scenes = SceneDataset(config, (), TRAINING_STREAM, simulate_camera_clip=simulate_clip)
    trainer, step = Trainer(network, estimator, recipe), 0
    pool, start_time = ScenePool(scenes, recipe, model.device, 0, step), time.monotonic()
    with create_progress_bar(progress_bar, "s", total=max(0, round(deadline - start_time))) as bar:
        while (now := time.monotonic()) < deadline:
            rate = recipe.get_learning_rate(step, (now - start_time) / (deadline - start_time))
            batch = pool.sample_crops(step, range(recipe.batch))
            trainer.take_step(batch, pool, step, rate, ProcessGroup())
            step += 1
            pool.advance_to_step(step)
            bar.update(int(now - start_time) - bar.n)
    return replace(model.weights, network=network, noise_estimator=estimator), step
