"""The symmetries of a Bayer mosaic that keep its green sites on their diagonal.

Each is its own inverse. `key` names the tensor: "flows", [..., 2, h, w]; "valid", [..., h, w]; or
anything else for planes, [..., 4, h, w].
"""

from torch import Tensor


def transpose_tensor(key: str, tensor: Tensor) -> Tensor:
    """Transpose the mosaic."""
    if key == "flows":
        return tensor.mT.flip(-3)
    if key == "valid":
        return tensor.mT
    return tensor.mT.unflatten(-3, (2, 2)).transpose(-4, -3).flatten(-4, -3)


def rotate_tensor(key: str, tensor: Tensor) -> Tensor:
    """Rotate the mosaic by 180 degrees."""
    if key == "flows":
        return -tensor.flip(-1, -2)
    return tensor.flip(-1, -2) if key == "valid" else tensor.flip(-1, -2, -3)


def mirror_tensor(key: str, tensor: Tensor, transposed: bool, rotated: bool) -> Tensor:
    """Apply either or both symmetries, and return a contiguous tensor."""
    tensor = transpose_tensor(key, tensor) if transposed else tensor
    return (rotate_tensor(key, tensor) if rotated else tensor).contiguous()
