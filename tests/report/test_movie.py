"""The finished movie: its encoding, colors, geometry, exposure and audio."""

import struct
import wave
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from footage import add_noise, make_panning_clip, write_dng_clip

import darkvrai_infer as dv
from darkvrai_infer.formats.dng_tags import XYZ_TO_SRGB

RUN = ("run", "--input", "clip", "--output", "out", "--strength", 0)


def read_linear_frames(path):
    """Decode with the BT.709 equations, independently of the file's tags."""
    with av.open(str(path)) as movie:
        frames = [frame.to_ndarray(format="yuv444p16le") for frame in movie.decode(video=0)]
    y, cb, cr = np.moveaxis((np.array(frames) / 256 - [16, 128, 128]) / [219, 224, 224], -1, 0)
    rgb = np.stack([y + 1.5748 * cr, y - 0.1873 * cb - 0.4681 * cr, y + 1.8556 * cb], -1)
    return np.where(rgb < 0.081, rgb / 4.5, ((rgb.clip(0) + 0.099) / 1.099) ** (1 / 0.45))


def make_rational_tag(tag, values):
    return tag, "2i", len(values), [n for v in values for n in (round(v * 1e4), 10**4)], True


def make_gain_map_tag(tag, shape, *maps):
    """Each map is (top, left, pitch, [rows, columns, planes] gains)."""
    data = struct.pack(">I", len(maps))
    for top, left, pitch, gains in maps:
        rows, columns, planes = np.shape(gains)
        fields = (top, left, *shape, 0, planes, pitch, pitch, rows, columns, 1, 1, 0, 0, planes)
        parameters = struct.pack(">10I4dI", *fields) + np.array(gains, ">f4").tobytes()
        data += struct.pack(">4I", 9, 0x01030000, 0, len(parameters)) + parameters
    return tag, 7, len(data), data, True


@pytest.mark.parametrize(("name", "profile"), [("a.mov", "HQ"), ("a.mp4", "High")])
def test_movie_has_the_scene_colors_and_bt709_tags(cli, name, profile):
    color, neutral = np.array([0.3, 0.15, 0.05]), np.array([0.5, 1, 0.7])
    to_camera = neutral[:, None] * [[0.7, 0.25, 0.05], [0.1, 0.8, 0.1], [0.05, 0.25, 0.7]]
    mosaic = np.tile((to_camera @ color)[[[0, 1], [1, 2]]], (17, 25))[:33, :49]
    matrix_tag = make_rational_tag(50722, (to_camera @ XYZ_TO_SRGB).ravel())
    write_dng_clip("clip", [mosaic] * 3, tags=[matrix_tag, make_rational_tag(50728, neutral)])
    cli(*RUN, "--movie", name, "--exposure", 1)
    frames = read_linear_frames(name)
    assert frames.shape == (3, 32, 48, 3)
    np.testing.assert_allclose(frames.mean((0, 1, 2)), 2 * color, rtol=0.02)
    with av.open(name) as movie:
        video, frame = movie.streams.video[0], next(movie.decode(video=0))
        assert (video.profile, video.average_rate) == (profile, Fraction(24000, 1001))
        assert video.metadata["timecode"] == "03:02:01:00"
        assert frame.colorspace == frame.color_primaries == frame.color_trc == 1


@pytest.mark.parametrize("is_demosaiced", [False, True])
def test_movie_applies_shading_scale_and_orientation(cli, is_demosaiced):
    shape, ramp = (32, 48), np.array([[1.0, 3.0]])[..., None]
    if is_demosaiced:
        gain_tag = make_gain_map_tag(51022, shape, (0, 0, 1, ramp.repeat(3, 2)))
    else:
        gain_tag = make_gain_map_tag(51009, shape, *((y, x, 2, ramp) for y, x in np.ndindex(2, 2)))
    tags = [gain_tag, make_rational_tag(50718, [2, 1]), (274, "H", 1, 6, True)]
    write_dng_clip("clip", [np.full(shape, 0.1)], tags=tags)
    cli(*RUN, "--movie", "a.mov", "--exposure", 0)
    (frame,) = read_linear_frames("a.mov")
    assert frame.shape == (96, 32, 3)
    expected = 0.1 + 0.2 * (np.arange(96) + 0.5) / 96
    np.testing.assert_allclose(frame[4:-4, 16], expected[4:-4, None].repeat(3, 1), rtol=0.03)


def test_exposure_is_constant_within_a_shot_and_the_same_on_resuming(cli):
    fade = make_panning_clip(4, (64, 64), (0, 0)) * np.float32([1, 0.9, 0.8, 0.7])[:, None, None]
    video = np.concatenate([fade, make_panning_clip(3, (64, 64), (0, 0), seed=5) / 4])
    write_dng_clip("clip", add_noise(video, 1e-5, 1e-7))
    cli(*RUN, "--pattern", "mono", "--movie", "a.mov")
    frames = read_linear_frames("a.mov")
    np.testing.assert_allclose(frames[..., 0], frames[..., 2], atol=2e-3)
    gains = np.median(frames[..., 1] / video, (1, 2))
    assert np.ptp(gains[:4]) < 0.02 * gains[0] and np.ptp(gains[4:]) < 0.02 * gains[4]
    assert gains[4] > 2 * gains[0]
    cli(*RUN, "--pattern", "mono", "--movie", "b.mov")
    assert Path("a.mov").read_bytes() == Path("b.mov").read_bytes()


@pytest.mark.parametrize("name", ["a.mov", "a.mp4"])
def test_audio_stays_in_sync_with_a_range_and_invalid_and_dropped_frames(model, name):
    paths = write_dng_clip("clip", add_noise(make_panning_clip(9, (32, 32))))
    paths[3].write_bytes(b"damaged")
    paths[1].unlink()
    paths[4].unlink()
    samples = np.zeros((48000, 2), "<i2")
    samples[3 * 2002] = 30000  # at frame 3
    with wave.open("clip/clip.wav", "wb") as file:
        file.setparams((2, 2, 48000, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    with pytest.raises(dv.InputError, match="frame_003"):
        dv.restore_path(model, "clip", options=dv.Options(strength=0, frames=(1, 4)), movie=name)
    assert len(read_linear_frames(name)) == 4
    with av.open(name) as movie:
        resampler = av.AudioResampler("fltp")
        blocks = [resampler.resample(frame)[0].to_ndarray() for frame in movie.decode(audio=0)]
    channels = np.hstack(blocks)
    assert channels.argmax(1).tolist() == [2002, 2002]
    assert 0 <= channels.shape[1] - 4 * 2002 < 1024  # an AAC block


def test_invalid_movie_is_refused_before_restoring(run_cli_expecting_error):
    frames = add_noise(make_panning_clip(2, (32, 32)))
    write_dng_clip("clip/a", frames)
    Path("mine.mov").write_bytes(b"another movie")
    for arguments, expected_message in (
        (["--movie", "a.avi"], ".mov or .mp4"),
        (["--movie", "mine.mov"], "would be overwritten"),
        (["--movie", "a.mp4", "--preview", "a.mp4"], "different files"),
        (["--movie", "a.mov", "--exposure", "nan"], "--exposure=nan"),
        (["--exposure", 1], "requires --movie"),
    ):
        assert expected_message in run_cli_expecting_error(*RUN, *arguments)
    Path("clip/a/a.wav").write_bytes(b"damaged")
    assert "a.wav: is not a readable WAV" in run_cli_expecting_error(*RUN, "--movie", "a.mov")
    write_dng_clip("clip/b", frames)
    assert "takes one clip" in run_cli_expecting_error(*RUN, "--movie", "a.mov")
    assert not Path("out").exists()
