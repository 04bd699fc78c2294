"""The live stream, tensor inputs, color noise, monochrome sensors and the ensemble."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from footage import add_noise, compute_psnr, make_panning_clip

from darkvrai_infer import InputError, Journal, Stream, restore_clip, restore_window

SHAPE = (64, 96)


def test_stream_equals_restore_clip_with_the_documented_latency(model, two_threads):
    video = add_noise(np.concatenate([make_panning_clip(n, SHAPE, seed=n) for n in (12, 3)]))
    stream = Stream(model, pattern="RGGB", journal=(journal := Journal()))
    outputs = [*map(stream.push, video), stream.flush()]
    assert list(map(len, outputs)) == [0] * 9 + [6, 1, 1, 4, 0, 0, 3]
    assert journal.cuts == {12}
    expected = list(restore_clip(model, video, pattern="RGGB"))
    np.testing.assert_allclose([x for frames in outputs for x in frames], expected, atol=1e-5)
    assert stream.push(video[0, :32]) == [] and stream.flush()[0].shape == (32, SHAPE[1])


def test_stream_without_lookahead_returns_each_frame_at_once_and_survives_a_bad_frame(model):
    video, stream = add_noise(make_panning_clip(4, SHAPE)), Stream(model, lookahead=0)
    for index, frame in enumerate(video):
        with pytest.raises(InputError, match="holds NaN"):
            stream.push(frame * np.nan)
        (result,) = stream.push(frame)
        expected = restore_window(model, video[: index + 1])
        assert np.std(result - expected) < np.std(frame - expected) / 18
    assert stream.flush() == []
    with pytest.raises(InputError, match="lookahead must be from 0 to 4, got 5"):
        Stream(model, lookahead=5)


def test_tensors_give_tensors(model):
    video = add_noise(make_panning_clip(2, SHAPE))
    tensor = torch.from_numpy(video).requires_grad_()
    assert torch.equal(
        restore_window(model, tensor), torch.from_numpy(restore_window(model, video))
    )
    assert [type(x) for x in restore_clip(model, tensor.bfloat16())] == [torch.Tensor] * 2


@pytest.mark.parametrize("pattern", ["RGGB", "GBRG"])
def test_full_chroma_strength_keeps_grain_without_color_or_bias(model, pattern):
    color = np.array([{"R": 0.05, "G": 0.1, "B": 0.07}[c] for c in pattern]).reshape(2, 2)
    clean = np.tile(color, (4, 48, 64))
    video = add_noise(clean)
    full, blended, grainy = (
        restore_window(model, video, pattern=pattern, strength=luma, chroma_strength=chroma)
        for luma, chroma in ((1, None), (0.4, None), (0.4, 1))
    )

    def measure_blotches(mosaic):
        """Return the sigma of the luminance and of a color difference, after white balance."""
        balanced = np.float32((mosaic - full) / clean[0])
        signs = 1 - 2 * (np.indices(mosaic.shape, np.float32) % 2)
        return [
            cv2.GaussianBlur(x, (0, 0), 2)[8:-8, 8:-8].std()
            for x in (balanced, balanced * signs[0])
        ]

    (blended_luma, blended_chroma), (luma, chroma) = map(measure_blotches, (blended, grainy))
    assert luma == pytest.approx(blended_luma, rel=0.2) and chroma < blended_chroma / 10
    for y, x in np.ndindex(2, 2):
        assert grainy[y::2, x::2].mean() == pytest.approx(color[y, x], rel=0.01)


def test_monochrome_gains_more_than_bayer_and_has_no_checkerboard(model):
    scene = cv2.GaussianBlur(np.random.default_rng(0).random((96, 160), np.float32), (0, 0), 1.2)
    clean = np.stack([0.3 * scene[:, 3 * t : 3 * t + 128] for t in range(6)])
    video, checkerboard = add_noise(clean), 1 - 2 * (np.indices((96, 128)).sum(0) % 2)
    bayer, mono = (restore_window(model, video, pattern=p) - clean[-1] for p in ("RGGB", "mono"))
    assert mono.std() < bayer.std()
    assert (
        cv2.blur(mono * checkerboard, (8, 8)).std()
        < cv2.blur(bayer * checkerboard, (8, 8)).std() / 2
    )


def test_ensemble_improves_psnr(model):
    clean = make_panning_clip(5, (96, 128))
    single, ensemble = (
        compute_psnr(restore_window(replace(model, ensemble=x), add_noise(clean)), clean[-1])
        for x in (False, True)
    )
    assert 0.02 < ensemble - single < 0.5
