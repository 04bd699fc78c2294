"""The AIM 2025 challenge's sequences: `<scene>_<lux>lx_<fps>/sensor_<n>.npz`."""

import math
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from ..conditions import Conditions
from ..errors import InputError, error_context
from .frame_file import check_float, check_same_shape, check_shape, validate_mosaic
from .npy import load_array, read_header

FRAME_KEYS = tuple(f"frame_{index:02}" for index in range(10))
MAX_HEADER_SIZE = 1 << 16  # bytes
UNREADABLE_MESSAGE = "is not a readable .npz file"


class ChallengeSequence:
    """One `.npz` sequence. The constructor reads and validates only the array headers."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with error_context(path, UNREADABLE_MESSAGE), ZipFile(path) as archive:
            self.keys = {name.removesuffix(".npy") for name in archive.namelist()}
            self.shape = self._read_shape(archive, FRAME_KEYS[0])
            for key in FRAME_KEYS[1:]:
                self._check_entry(archive, key)
        with error_context(path):
            self.conditions = parse_path_conditions(path)

    def require_key(self, key: str) -> None:
        """Raise `InputError` unless `key` is a float array with the frames' shape."""
        with error_context(self.path, UNREADABLE_MESSAGE), ZipFile(self.path) as archive:
            self._check_entry(archive, key)

    def read_array(self, key: str) -> np.ndarray:
        """Return the array `key` as a validated float32 [H, W] mosaic."""
        self.require_key(key)
        with (
            error_context(f"{self.path}: {key}", "is damaged"),
            ZipFile(self.path) as archive,
            archive.open(f"{key}.npy") as stream,
        ):
            # Limit decompression to the declared shape, at up to 16 bytes per sample.
            return validate_mosaic(
                load_array(stream.read(MAX_HEADER_SIZE + 16 * math.prod(self.shape)))
            )

    def read_frames(self, area: tuple[slice, slice] = np.s_[:, :]) -> list[np.ndarray]:
        """Return the ten float32 frames, each cropped to the row and column slices in `area`."""
        with ThreadPoolExecutor(4) as pool:  # decompression releases the GIL
            return list(
                pool.map(lambda key: np.ascontiguousarray(self.read_array(key)[area]), FRAME_KEYS)
            )

    def _check_entry(self, archive: ZipFile, key: str) -> None:
        shape = self._read_shape(archive, key)
        with error_context(key):
            check_same_shape(shape, self.shape, FRAME_KEYS[0])

    def _read_shape(self, archive: ZipFile, key: str) -> tuple[int, int]:
        if key not in self.keys:
            raise InputError(f"{key} is missing")
        with error_context(key), archive.open(f"{key}.npy") as stream:
            shape, _, dtype = read_header(stream)
            check_float(dtype)
            return check_shape(shape)


def parse_path_conditions(path: Path) -> Conditions:
    """Parse the sensor from the file name, and lux and fps from the directory name."""
    sensor_match = re.fullmatch(r"sensor_[0-9]+", path.stem)
    lux_and_fps = re.search(
        r"_([0-9]+(?:\.[0-9]+)?)lx_([0-9]+(?:\.[0-9]+)?)$", get_directory_name(path)
    )
    lux, fps = map(float, lux_and_fps.groups()) if lux_and_fps else (None, None)
    return Conditions(sensor_match[0] if sensor_match else None, lux, fps)


def get_directory_name(path: Path) -> str:
    """Return the name of the directory that contains `path`, without resolving symlinks."""
    return Path(os.path.abspath(path)).parent.name  # noqa: PTH100 - must not resolve symlinks
