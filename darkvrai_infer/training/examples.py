"""Training examples: the network's five inputs and the loss terms, as a dictionary of tensors."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from ..constants import FLOW_CELL_SIZE, WINDOW_LENGTH
from ..imaging.bayer import pack_bayer
from ..imaging.resample_opencv import downsample_area
from ..model.config import ModelConfig
from ..model.network import DarkVRAI
from ..model.noise_estimator import is_clipped_at_black
from ..model.symmetries import rotate_tensor, transpose_tensor
from ..motion.frame import Frame
from ..motion.window_alignment import build_window
from ..restore.preprocessing import Preprocessor
from ..runtime.transfers import upload_array
from ..sensor.capture import Capture
from ..sensor.noise import MIN_READ_VARIANCE, Noise
from ..sensor.noise_blocks import BLOCK_SIZE, extract_blocks, select_matching_blocks
from ..simulator.clips import SimulatedClip
from ..simulator.textures import sample_log_uniform
from .recipe import Recipe

Example = dict[str, Tensor]
# Packed pixels per element, along each axis, for each tensor that is cropped.
CELL_SIZES = {"frames": 1, "valid": 1, "target": 1, "weight": 1, "flows": FLOW_CELL_SIZE}
# Additional loss weight. With uniform weights, faint rain and wires lose half of their contrast.
THIN_OBJECT_EMPHASIS = 5
INPUT_KEYS = ("frames", "valid", "flows", "labels", "noise")


def make_example(
    rng: Generator,
    clip: SimulatedClip,
    config: ModelConfig,
    vary_window: bool,
) -> Example:
    """Convert the full frames of `clip` to one example, with the preprocessing of real footage.

    The flow estimation and "noise" have the true noise parameters with random errors. `vary_window`
    randomizes the frame count and the reference index.
    """
    frame_count = WINDOW_LENGTH
    if vary_window and rng.random() < 0.11:
        frame_count = int(sample_log_uniform(rng, 1, WINDOW_LENGTH))
    reference = frame_count - 1
    if vary_window and config.two_sided and rng.random() < 0.6:
        reference = frame_count // 2 if rng.random() < 0.75 else int(rng.integers(frame_count))
    noise = _perturb_noise(rng, clip.noises[reference], max(0, float(clip.clean.mean())))
    noise = Noise(*noise.to_tensor())
    planes = pack_bayer(torch.from_numpy(clip.noisy[:frame_count]))
    if clip.has_fixed_pattern and config.measured_noise:
        frames = list(
            Preprocessor(lambda *_: noise, planes.device).iter_frames(
                map(Capture, planes), is_final=True
            )
        )
    else:
        frames = [Frame(frame_planes, noise) for frame_planes in planes]
    window = build_window(frames, reference, config.motion)
    warped, valid, flows = window.read_full_frame()
    weight = torch.ones_like(planes[0])
    if clip.thin_objects is not None:
        weight += THIN_OBJECT_EMPHASIS * pack_bayer(torch.from_numpy(clip.thin_objects[reference]))
    return {
        "weight": weight,
        "frames": warped,
        "valid": valid,
        "flows": flows,
        "labels": torch.from_numpy(clip.conditions.encode()),
        "noise": noise.to_tensor(),
        "target": pack_bayer(torch.from_numpy(clip.clean[reference])),
        "variance": downsample_area(
            pack_bayer(torch.from_numpy(clip.squared_noise[reference])), FLOW_CELL_SIZE
        ),
    }


def _perturb_noise(rng: Generator, noise: Noise, level: float) -> Noise:
    """Simulate estimation errors in the variance at `level`, and in the read-to-shot ratio."""
    log_sigma = rng.choice([0.07, 0.3, 0.8], p=(0.66, 0.26, 0.08))
    read_to_shot_ratio = noise.read / noise.shot * rng.lognormal(0, 0.15 + log_sigma)
    shot = (
        noise.compute_variance(level) * rng.lognormal(0, log_sigma) / (level + read_to_shot_ratio)
    )
    return Noise(shot, max(shot * read_to_shot_ratio, MIN_READ_VARIANCE), noise.clipped)


def predict_batch(network: DarkVRAI, batch: Example) -> Tensor:
    """Run `network` on `batch` in mixed precision. Return packed planes, [batch, 4, h, w]."""
    with network.create_autocast(training=True):
        return network(*(batch[name] for name in INPUT_KEYS))


def extract_block_pairs(batch: Example) -> tuple[Tensor, Tensor, Tensor]:
    """Return the noise estimator's inputs for `batch`, with blocks that tile each frame."""
    frames = batch["frames"].flip(1)  # the reference, then near to far
    blocks = extract_blocks(frames.flatten(0, 1), BLOCK_SIZE).unflatten(0, frames.shape[:2])
    is_neighbor = batch["valid"].flatten(2).any(2).flip(1)[:, 1:]
    matching_blocks = select_matching_blocks(blocks[:, 0], blocks[:, 1:], is_neighbor)
    return blocks[:, 0], matching_blocks, is_clipped_at_black(frames[:, 0])


def crop_examples(
    examples: Example, indices: np.ndarray, uniforms: np.ndarray, recipe: Recipe
) -> Example:
    """Return a batch of `recipe.crop` squares from the stacked `examples` at `indices`, [batch].

    `uniforms`, [batch, 4] from 0 to 1, select each crop's top, left, transposition and rotation.
    """
    position_counts = np.subtract(examples["target"].shape[2:], recipe.crop) // FLOW_CELL_SIZE + 1
    draws = np.c_[indices, uniforms * (*position_counts, 1 + recipe.flips, 1 + recipe.flips)]
    index, top, left, *flags = upload_array(draws.T.astype(np.int64), examples["target"].device)
    batch = {key: examples[key][index] for key in ("labels", "noise")}
    for key, cell_size in CELL_SIZES.items():
        size, step = recipe.crop // cell_size, FLOW_CELL_SIZE // cell_size
        squares = examples[key].unfold(-2, size, step).unfold(-2, size, step)
        crops = squares.movedim((-4, -3), (1, 2))[index, top, left]
        for mirror, flag in zip((transpose_tensor, rotate_tensor), flags, strict=True):
            crops = mirror(key, crops).where(flag.bool().view(-1, *[1] * (crops.ndim - 1)), crops)
        batch[key] = crops.contiguous()
    return batch
