"""Times one window in ONNX Runtime, beside `Denoiser` and `restore_window`, on a CPU.

Usage: python benchmarks/onnx_runtime.py [WIDTHxHEIGHT ...]. Each size is exported once, to runs/.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from speed import add_noise, iter_clean_frames, time_call

from darkvrai_infer import Denoiser, export_onnx, load_model, restore_window
from darkvrai_infer.imaging.metrics import compute_psnr


@torch.no_grad()
def main(sizes: list[str]) -> None:
    model = load_model(device="cpu")
    for size in sizes:
        (width, height), path = map(int, size.split("x")), Path(f"runs/{size}.onnx")
        if not path.exists():
            print(f"export: {time_call(export_onnx, model, path, (width, height)):.0f} s")
        clean = np.stack(list(iter_clean_frames(width, height, 10)))
        frames = add_noise(np.random.default_rng(0), clean).astype(np.float32)
        for name, restore in {
            "ONNX Runtime": partial(
                onnxruntime.InferenceSession(path).run, None, {"frames": frames}
            ),
            "Denoiser": partial(Denoiser(model), torch.from_numpy(frames)[None]),
            "restore_window": partial(restore_window, model, frames, pattern="RGGB"),
        }.items():
            result = torch.from_numpy(np.asarray(restore()).reshape(height, width))
            psnr = compute_psnr(result, torch.from_numpy(clean[-1]))
            seconds = min(time_call(restore) for _ in range(3))
            print(f"{size}, {name}: {seconds:.3f} s, {psnr:.3f} dB", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["224x160"])
