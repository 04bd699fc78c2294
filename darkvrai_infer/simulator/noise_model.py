"""Simulated sensors: exposure, noise and quantization."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from ..conditions import FPS_LEVELS, LUX_LEVELS, Conditions
from .scenes import tile_color
from .textures import sample_log_uniform

# The challenge's published figures: ISO by lux and fps, and each sensor's temporal variance at
# 1 lx and 120 fps (the reference condition). All other parameters of these sensors are assumed.
ISO = ((2000, 5000, 10000), (1250, 3125, 6250), (800, 2000, 4000))
REFERENCE_VARIANCE = 1e-5 * np.array(
    [104, 37, 7.3, 6, 20, 180, 295, 234, 42, 34, 1.3, 276, 13, 253]
)
REFERENCE_LEVEL = 0.05


@dataclass(frozen=True)
class Exposure:
    """The mean signal level (white is 1) and its noise: variance = shot * signal + read."""

    level: float
    shot: float
    read: float

    @property
    def sigma(self) -> float:
        """The noise standard deviation at the mean level."""
        return (self.shot * self.level + self.read) ** 0.5


def sample_challenge_exposure(rng: Generator, conditions: Conditions) -> Exposure:
    """Sample an exposure for the challenge sensor, lux and fps in `conditions`."""
    assert conditions.sensor and conditions.lux and conditions.fps
    gain = ISO[LUX_LEVELS.index(conditions.lux)][FPS_LEVELS.index(conditions.fps)] / 10000
    read_electrons = rng.uniform(1.0, 2.8)
    variance = REFERENCE_VARIANCE[conditions.sensor - 1]
    reference_shot = np.roots([read_electrons**2, REFERENCE_LEVEL, -variance]).max().real
    shot = float(reference_shot) * gain * sample_log_uniform(rng, 0.6, 1.7)
    level = REFERENCE_LEVEL * gain * conditions.lux * 120 / conditions.fps
    level = min(level, 0.2) * sample_log_uniform(rng, 0.15, 1.3)
    return Exposure(level, shot, (shot * read_electrons) ** 2)


def sample_generic_exposure(rng: Generator) -> Exposure:
    """Sample an exposure for any camera, from 1 photon per pixel to almost noise-free."""
    level = sample_log_uniform(rng, 0.003, 0.35)
    if rng.random() < 0.2:  # read noise dominates, as at low gain or with added Gaussian noise
        snr = (
            sample_log_uniform(rng, 2, 1200)
            if rng.random() < 0.9
            else sample_log_uniform(rng, 1200, 20000)
        )
        read = float(np.clip(level / snr, 1e-5, 0.06)) ** 2
        return Exposure(level, min(0.04, read / level * sample_log_uniform(rng, 0.005, 1)), read)
    photons = (
        sample_log_uniform(rng, 1, 1500)
        if rng.random() < 0.78
        else sample_log_uniform(rng, 1500, 1e6)
    )
    shot = min(level / photons, 0.04)
    return Exposure(level, shot, min(shot * sample_log_uniform(rng, 0.8, 9), 0.06) ** 2)


def sample_noise(rng: Generator, clean: np.ndarray, exposure: Exposure) -> np.ndarray:
    """Sample shot, read and structured noise for `clean`, [frame_count, height, width]."""
    photons = clean / np.float32(exposure.shot)
    if exposure.level / exposure.shot < 30:
        noise = rng.poisson(photons).astype(np.float32) - photons
    else:  # the Gaussian approximation is accurate here, and much faster
        noise = np.sqrt(photons) * rng.standard_normal(clean.shape, np.float32)
    noise *= exposure.shot
    noise += _sample_read_noise(rng, clean.shape) * exposure.read**0.5
    if (uniform_sample := rng.random()) < 0.1:  # crosstalk
        return _correlate_noise(noise, sample_log_uniform(rng, 0.02, 0.2), 1)
    if uniform_sample < 0.17:  # in-camera noise filtering, across colors or within each
        return _correlate_noise(noise, rng.uniform(0.1, 0.45), int(rng.integers(1, 3)))
    return noise


def sample_digital_gain(rng: Generator, shape: tuple[int, ...], pattern: str) -> np.ndarray:
    """Sample a post-noise float32 gain that broadcasts to `shape`: (frames, height, width)."""
    frame_count, height, width = shape
    gain = np.ones((frame_count, 1, 1))
    if rng.random() < 0.12:  # lens shading correction
        y, x = (np.arange(size) / size - rng.random() for size in (height, width))
        shading = 1 + sample_log_uniform(rng, 0.5, 8) * (y[:, None] ** 2 + x**2)
        gain = gain * shading / np.exp(np.log(shading).mean())
    if rng.random() < 0.04:  # white balance
        red, blue = rng.uniform(1, 1.8, 2)
        gain = gain * tile_color(np.array([red, 0.8, blue]), pattern, shape)
    if rng.random() < 0.04:  # an ISO step
        gain[rng.integers(1, frame_count) :] *= np.clip(rng.lognormal(0, 1.2), 0.1, 10)
    return gain.astype(np.float32)


def add_defects(rng: Generator, noisy: np.ndarray, sigma: float) -> None:
    """Add hot sites, hot pairs and dead sites to `noisy`, [frames, height, width], in place."""
    _, height, width = noisy.shape
    defect_count = int(height * width * sample_log_uniform(rng, 3e-5, 1e-3))
    rows, columns = (
        rng.integers(height, size=defect_count),
        rng.integers(width - 2, size=defect_count),
    )
    excess = sigma * np.exp(
        rng.uniform(np.log(3), np.log(sample_log_uniform(rng, 8, 100)), defect_count)
    )
    noisy[:, rows, columns] += excess
    noisy[:, rows[::12], columns[::12] + 2] += excess[::12]
    if rng.random() < 0.35:
        rows, columns = rng.integers((height, width), size=(defect_count // 2, 2)).T
        noisy[:, rows, columns] *= rng.choice([0, 0, 0.5])


def add_column_stripes(rng: Generator, noisy: np.ndarray, read_sigma: float) -> None:
    """Add offsets with a period of 8 or 16 columns, in place. Each color keeps its mean."""
    offsets = rng.normal(size=(rng.choice([4, 8]), 2))
    offsets = (offsets - offsets.mean(0)) * read_sigma * sample_log_uniform(rng, 0.15, 1.3)
    noisy += np.resize(offsets, noisy.shape[2])


def sample_code_count(rng: Generator, exposure: Exposure) -> float:
    """Sample the ADC's code count (black to white), such that read noise dithers it."""
    code_count = 959.0 * 4 ** int(rng.choice(3, p=(0.55, 0.3, 0.15)))
    while exposure.read**0.5 * code_count < 0.3 and code_count < 60000:
        code_count *= 4
    return code_count


def _sample_read_noise(rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Sample unit-variance noise, plus random row, column and fixed-pattern components."""
    frame_count, height, width = shape

    def sample_normal(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, np.float32)

    read = sample_normal(*shape)
    if rng.random() < 0.5:  # heavy tails
        read *= 1 + np.float32(rng.uniform(0, 0.12)) * read**2
        read /= read.std()
    if rng.random() < 0.5:
        read += sample_normal(frame_count, height, 1) * sample_log_uniform(rng, 0.02, 0.5)
    if rng.random() < 0.25:  # fixed patterns
        read += sample_normal(height, width) * rng.uniform(0, 0.25)
        read += sample_normal(width) * sample_log_uniform(rng, 0.02, 0.3)
    if rng.random() < 0.1:  # temporal column noise
        read += sample_normal(frame_count, 1, width) * sample_log_uniform(rng, 0.02, 0.3)
    if rng.random() < 0.07:  # interference, in bands
        bands = cv2.GaussianBlur(
            sample_normal(frame_count, height), (25, 1), sample_log_uniform(rng, 0.7, 4)
        )
        read += bands[..., None] * (sample_log_uniform(rng, 0.03, 0.4) / bands.std())
    return read


def _correlate_noise(noise: np.ndarray, coupling: float, distance: int) -> np.ndarray:
    """Mix each site's noise with that of the sites at `distance`, preserving its variance."""
    kernel = np.zeros(2 * distance + 1)
    kernel[::distance] = np.array([coupling, 1, coupling]) / np.sqrt(1 + 2 * coupling**2)
    return np.stack([cv2.sepFilter2D(frame, -1, kernel, kernel) for frame in noise])
