"""Simulated clips are seeded, and their recorded noise is the noise that they contain."""

import numpy as np
import pytest

from darkvrai_infer.simulator.clips import SCENE_SHAPE, simulate_clip
from darkvrai_infer.simulator.noise_model import Exposure, sample_noise


def test_clip_depends_only_on_its_seed():
    first, second, other = (simulate_clip(np.random.default_rng(seed), ()) for seed in (3, 3, 4))
    assert first.noisy.shape == first.clean.shape == (10, *SCENE_SHAPE)
    assert np.array_equal(first.noisy, second.noisy) and not np.array_equal(
        first.noisy, other.noisy
    )


@pytest.mark.parametrize("exposure", [Exposure(0.01, 5e-3, 1e-5), Exposure(0.2, 1e-4, 1e-7)])
@pytest.mark.parametrize("seed", range(4))
def test_noise_has_the_variance_of_its_exposure_and_no_bias(exposure, seed):
    clean = np.full((4, 96, 128), exposure.level, np.float32)
    noise = sample_noise(np.random.default_rng(seed), clean, exposure)
    assert noise.std() == pytest.approx(exposure.sigma, rel=0.05)
    assert abs(noise.mean()) < 0.05 * exposure.sigma
