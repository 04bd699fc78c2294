"""Options and parameter types that several commands share."""

import math
import re
from collections.abc import Callable
from dataclasses import fields
from functools import reduce
from pathlib import Path
from typing import Any

import click

from ..options import PACKINGS, PATTERNS, Options

Command = Callable[..., None]
EXISTING_PATH_TYPE = click.Path(exists=True, path_type=Path)
DIRECTORY_TYPE = click.Path(file_okay=False, path_type=Path)
FILE_TYPE = click.Path(dir_okay=False, path_type=Path)


class IntegerTuple(click.ParamType):
    """Integers in a fixed format, such as WIDTHxHEIGHT. Each `#` in `pattern` matches one."""

    def __init__(self, name: str, pattern: str) -> None:
        self.name, self.pattern = name, pattern.replace("#", "([0-9]+)")

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        """Parse and validate `value`."""
        if not (match := re.fullmatch(self.pattern, value.replace(" ", ""), re.IGNORECASE)):
            self.fail(f"{value!r} is not {self.name}.", param, ctx)
        return tuple(int(number) if number else None for number in match.groups())


SIZE_TYPE = IntegerTuple("WIDTHxHEIGHT", "#[x*\u00d7]#")


class FiniteFloatRange(click.FloatRange):
    """A `FloatRange` that also rejects NaN and infinity."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        """Parse and validate `value`."""
        if not math.isfinite(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


POSITIVE_FLOAT_TYPE = FiniteFloatRange(0, min_open=True)


def _combine_options(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: reduce(lambda inner, option: option(inner), options[::-1], command)


device_option = click.option(
    "--device", metavar="NAME", help="cpu, cuda or cuda:N.  [default: CUDA if available]"
)
weights_option = click.option(
    "--model", default="fast", show_default=True, help="fast, full, or a weights file."
)
inference_options = _combine_options(
    device_option,
    click.option("--tile", type=int, help="Maximum tile size, in pixels.  [default: auto]"),
    click.option("--half/--no-half", default=True, help="Use half precision where it is faster."),
    click.option(
        "--keep-hot-pixels", is_flag=True, help="Disable hot pixel repair, for one-pixel stars."
    ),
    click.option("--ensemble", is_flag=True, help="Average four mirrored views of each window."),
)
restoration_options = _combine_options(
    click.option("--dark", type=EXISTING_PATH_TYPE, help="Frames shot with the lens capped."),
    click.option(
        "--frames", type=IntegerTuple("FIRST:STOP", "#:#?"), help="Zero-based range of frames."
    ),
    click.option(
        "--crop", type=IntegerTuple("X,Y,W,H", "#,#,#,#"), help="Restore only this region."
    ),
    click.option("--compress", is_flag=True, help="Write lossless-JPEG DNG."),
)
model_options = _combine_options(weights_option, inference_options)
layout_options = _combine_options(
    click.option("--black", type=float, help="Black level, in codes. Overrides the file's."),
    click.option("--white", type=float, help="White level, in codes. Overrides the file's."),
    click.option(
        "--pattern",
        type=click.Choice(PATTERNS, case_sensitive=False),
        help="Bayer pattern, or mono. Overrides the file's metadata.",
    ),
    click.option("--size", type=SIZE_TYPE, help="Frame size of a dump."),
    click.option("--stride", type=click.IntRange(1), help="Bytes in a dump's row, with padding."),
    click.option(
        "--packing",
        type=click.Choice(PACKINGS),
        help="Bit packing of a dump, or layout of an array.  [default: raw16, or detected]",
    ),
)


def pop_file_options(parameters: dict[str, Any]) -> Options:
    """Remove the `Options` fields from `parameters` and return them as an `Options`."""
    values = {field.name: parameters.pop(field.name, None) for field in fields(Options)}
    return Options(**{name: value for name, value in values.items() if value is not None})
