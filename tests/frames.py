"""Frames, windows and results of test clips."""

from functools import cache

import torch
from footage import compute_psnr

from darkvrai_infer import load_model, restore_clip
from darkvrai_infer.imaging.bayer import pack_bayer
from darkvrai_infer.motion.frame import Frame
from darkvrai_infer.motion.window_alignment import build_window


@cache
def get_model():
    return load_model(device="cpu")


def make_frames(mosaics):
    planes = pack_bayer(torch.as_tensor(mosaics))
    return [Frame(frame, get_model().estimate_noise(frame)) for frame in planes]


def make_window(mosaics, reference=-1):
    frames = make_frames(mosaics)
    return build_window(frames, reference % len(frames))


def measure_noise(window):
    return window.estimate_noise(get_model().estimate_noise).to_floats()


def restore_middle_frame(model, video):
    index = len(video) // 2
    return next(restore_clip(model, video, pattern="RGGB", start=index, stop=index + 1))


def measure_gain(model, video, clean):
    """Return the PSNR gain of the middle frame, in dB."""
    index = len(video) // 2
    return compute_psnr(restore_middle_frame(model, video), clean[index]) - compute_psnr(
        video[index], clean[index]
    )
