"""`export`: writes a `Denoiser` as one ONNX file."""

import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..conditions import UNKNOWN_CONDITIONS, Conditions
from ..constants import WINDOW_LENGTH
from ..errors import InputError, error_context
from ..formats.frame_file import check_shape
from ..restore.denoiser import Denoiser
from ..restore.model_loader import Model
from ..runtime.atomic import atomic_write
from .onnx_operators import OnnxOperatorMode

OPSET_VERSION = 20


class UnbatchedDenoiser(nn.Module):
    def __init__(self, denoiser: Denoiser) -> None:
        super().__init__()
        self.denoiser = denoiser

    def forward(self, frames: Tensor) -> Tensor:
        """Map [WINDOW_LENGTH, H, W] to [H, W]."""
        with OnnxOperatorMode():
            return self.denoiser(frames[None])[0]


def export_onnx(
    model: Model,
    output: str | Path,
    size: tuple[int, int],
    pattern: str = "RGGB",
    conditions: Conditions = UNKNOWN_CONDITIONS,
) -> Path:
    """Write `model` for frames of `size`, (width, height), and return the path.

    The input "frames" is float32 [10, H, W], and the output "restored" is [H, W].
    """
    path, module = (
        Path(output),
        UnbatchedDenoiser(Denoiser(model, pattern, conditions)).cpu().eval(),
    )
    with error_context("--size"):
        shape = check_shape(size[::-1])
    if not find_spec("onnxscript"):
        raise InputError("export needs onnxscript; run `pip install 'darkvrai-infer[export]'`")
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass
    from onnxscript import optimizer

    if path.exists():
        raise InputError(f"{path}: already exists; set --output to another file")
    with atomic_write(path) as file, torch.no_grad(), warnings.catch_warnings(action="ignore"):
        program = torch.export.export(module, (torch.empty(WINDOW_LENGTH, *shape),))
        onnx_program: Any = torch.onnx.export(
            program,
            input_names=["frames"],
            output_names=["restored"],
            opset_version=OPSET_VERSION,
            optimize=False,  # its pattern rewrites take many minutes on this graph
            verbose=False,
        )
        optimizer.fold_constants(onnx_program.model)
        optimizer.remove_unused_nodes(onnx_program.model)
        ClearMetadataAndDocStringPass()(onnx_program.model)  # its stack traces have local paths
        file.write(onnx_program.model_proto.SerializeToString())
    return path
