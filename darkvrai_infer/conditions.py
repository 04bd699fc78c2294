"""Capture conditions: the sensor, illuminance and frame rate that are input to C³."""

import math
import re
from dataclasses import dataclass

import numpy as np

from .errors import InputError

SENSOR_COUNT = 14
LUX_LEVELS = (1.0, 5.0, 10.0)
FPS_LEVELS = (24.0, 60.0, 120.0)
ENCODED_SIZE = SENSOR_COUNT + len(LUX_LEVELS) + len(FPS_LEVELS)


@dataclass(frozen=True, init=False)
class Conditions:
    """Capture metadata; None means unknown. `s03`, `3` and `sensor_3` name the same sensor."""

    sensor: int | None
    lux: float | None
    fps: float | None

    def __init__(
        self, sensor: int | str | None = None, lux: float | None = None, fps: float | None = None
    ) -> None:
        object.__setattr__(self, "sensor", None if sensor is None else _parse_sensor_number(sensor))
        for name, value in (("lux", lux), ("fps", fps)):
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"{name} must be finite and greater than 0, got {value:g}")
            object.__setattr__(self, name, None if value is None else float(value))

    def encode(self) -> np.ndarray:
        """Return the concatenated one-hot vectors of the fields, float32 (ENCODED_SIZE,).

        An unknown field is all zeros. `lux` and `fps` are interpolated between levels in log space.
        """
        sensor = np.arange(1, SENSOR_COUNT + 1) == self.sensor
        return np.concatenate(
            [
                sensor,
                _encode_soft_one_hot(self.lux, LUX_LEVELS),
                _encode_soft_one_hot(self.fps, FPS_LEVELS),
            ],
            dtype=np.float32,
        )

    def fill_missing_fields(self, fallback: "Conditions") -> "Conditions":
        """Return a copy whose None fields are taken from `fallback`."""
        return Conditions(
            self.sensor or fallback.sensor, self.lux or fallback.lux, self.fps or fallback.fps
        )

    def contradicts(self, other: "Conditions") -> bool:
        """True if a field is set in both `self` and `other`, to different values."""
        return self.fill_missing_fields(other) != other.fill_missing_fields(self)

    def format_sensor(self) -> str:
        """Return the sensor label, such as `s03`."""
        return "sensor unknown" if self.sensor is None else f"s{self.sensor:02}"

    def format_lighting(self) -> str:
        """Return the illuminance and frame rate label, such as `5 lx, 60 fps`."""
        lux = "lux unknown" if self.lux is None else f"{self.lux:g} lx"
        return f"{lux}, " + ("fps unknown" if self.fps is None else f"{self.fps:g} fps")

    def __str__(self) -> str:
        return f"{self.format_sensor()}, {self.format_lighting()}"


UNKNOWN_CONDITIONS = Conditions()


def _parse_sensor_number(name: int | str) -> int:
    match = re.fullmatch(r"(?:s|sensor_)?([0-9]{1,3})", str(name).strip().lower())
    if not match or not 1 <= int(match[1]) <= SENSOR_COUNT:
        raise InputError(
            f"unknown sensor {name!r}: use s01 to s{SENSOR_COUNT} for the challenge's sensors, "
            "and omit it for any other camera"
        )
    return int(match[1])


def _encode_soft_one_hot(value: float | None, levels: tuple[float, ...]) -> np.ndarray:
    if value is None:
        return np.zeros(len(levels))
    return np.array([np.interp(np.log(value), np.log(levels), row) for row in np.eye(len(levels))])
