"""Compares the Triton scan with the torch scan, in Triton's interpreter."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch

from darkvrai_infer.model.scan import selective_scan

pytestmark = pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")


def assert_scans_match():
    from darkvrai_infer.model.fused_scan import FusedScan

    torch.manual_seed(0)
    for batch_size, frame_count, pixel_count, channel_count, state_size in (
        (2, 3, 17, 6, 3),
        (1, 10, 2, 96, 16),
    ):
        x, step = torch.rand(2, batch_size, frame_count, pixel_count, channel_count)
        input_matrix, output_matrix = torch.randn(
            batch_size, frame_count, pixel_count, 2 * state_size
        ).chunk(2, -1)
        decay = -torch.rand(state_size, channel_count)
        inputs = [v.requires_grad_() for v in (x - 0.5, step, decay, input_matrix, output_matrix)]
        results = []
        for y in (
            selective_scan(*inputs),
            FusedScan.apply(decay, *inputs[:2], *inputs[3:]),
        ):
            results.append((y, torch.autograd.grad(y.square().sum(), inputs)))
        torch.testing.assert_close(*results, rtol=1e-4, atol=1e-3)


def test_fused_scan_matches_unfused_output_and_gradients():
    # Triton chooses its interpreter once, on import.
    subprocess.run(
        [sys.executable, __file__], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True
    )


if __name__ == "__main__":
    assert_scans_match()
