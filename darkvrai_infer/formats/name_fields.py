"""Parses the numbers in the file names of a series: counters, clock times and timecodes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path

SECONDS_PER_DAY = 86_400
BINARY_MODULI = (1 << 8, 1 << 16, 1 << 32)
MIN_WRAP_RATIO = 10  # of the largest gap between values, to the gap across the modulus
MIN_EPOCH_WIDTH = 10  # digits of a Unix time in seconds
# The digit of cam1 or camera2 counts as text, so that interleaved cameras are separate series.
NUMBER_PATTERN = re.compile(r"(?<![0-9])(?!(?:(?<=cam)|(?<=camera))[0-9](?![0-9]))([0-9]+)")
# Matches numbers joined by spaces: optional date, time of day, and optional frames or fraction.
CLOCK_PATTERN = re.compile(
    r"(?:((?:19|20)\d\d) ?(\d\d) ?(\d\d) ?)?([01]\d|2[0-3]) ?([0-5]\d) ?([0-5]\d)"
    r"(?=(?:\d{2,3}|\d{6})?\b)"
)


@dataclass(frozen=True, eq=False)
class NumericField:
    """One number of a naming scheme, with its value in each file's name."""

    values: list[int]
    width: int  # the largest number of digits
    has_label: bool = False  # whether it directly follows a letter, as in C001 or take2
    is_clock: bool = False
    is_padded: bool = False  # whether a name has leading zeros

    def compute_steps(self, order: Sequence[int]) -> list[int]:
        """Return the differences between successive values, with the files in `order`."""
        return [self.values[second] - self.values[first] for first, second in pairwise(order)]

    def unwrap(self) -> "NumericField":
        """Return the field with the modulus added to the values that follow a wraparound."""
        values = sorted(set(self.values))
        largest_gap, last_wrapped = max((high - low, low) for low, high in pairwise(values))
        moduli = (SECONDS_PER_DAY,) if self.is_clock else (10**self.width, *BINARY_MODULI)
        modulus = min((modulus for modulus in moduli if modulus > values[-1]), default=None)
        if not modulus or largest_gap <= MIN_WRAP_RATIO * (modulus - values[-1] + values[0]):
            return self
        modulus -= values[0] == 1 and not self.is_clock  # cameras continue from 9999 with 0001
        return replace(self, values=[v + modulus * (v <= last_wrapped) for v in self.values])


def split_name(path: Path) -> list[str]:
    """Return the lowercase stem of `path` as alternating text and digits, starting with text."""
    return NUMBER_PATTERN.split(path.stem.lower())


def parse_numeric_fields(files: Sequence[Path]) -> list[NumericField]:
    """Return the fields that vary among the names of `files`, up to the first varying text.

    The digits of a date and a time of day are combined into one field, in seconds.
    """
    parts = list(zip(*map(split_name, files), strict=False))
    columns: list[list[str]] = []
    fields = []
    for texts, digits in zip(parts[::2], parts[1::2], strict=False):
        if len(set(texts)) > 1:
            break
        width = max(map(len, digits))
        # A decimal fraction of varying length, such as .5 and .25, has no trailing zeros.
        is_fraction = texts[0] == "." and columns and all(d == "0" or d[-1] != "0" for d in digits)
        columns.append([d.ljust(width, "0") if is_fraction else d.zfill(width) for d in digits])
        is_padded = any(d.startswith("0") and len(d) > 1 for d in digits)
        fields.append(_make_field(columns[-1], texts[0][-1:].isalpha(), is_padded))
    for index in range(len(columns)):
        if clock_fields := _parse_clock(columns[index:]):
            fields[index:] = clock_fields
            break
    return [field for field in fields if len(set(field.values)) > 1]


def _make_field(
    digits: Sequence[str], has_label: bool = False, is_padded: bool = False
) -> NumericField:
    values = list(map(int, digits))
    is_epoch_time = min(values) >= 10 ** (MIN_EPOCH_WIDTH - 1)
    return NumericField(values, len(digits[0]), has_label, is_epoch_time, is_padded)


def _parse_clock(columns: list[list[str]]) -> list[NumericField] | None:
    """Return a field of seconds and the fields after it, if `columns` start with a varying time."""
    seconds, remainders = [], []
    for text in map(" ".join, zip(*columns, strict=True)):
        if not (match := CLOCK_PATTERN.match(text)):
            return None
        year, month, day, hour, minute, second = map(int, match.groups("1"))
        try:
            time = datetime(year, month, day, hour, minute, second)
        except ValueError:
            return None
        seconds.append((time - datetime.min) // timedelta(seconds=1))
        remainders.append(text[match.end() :].split())
    is_counter = len(columns[0][0]) > 2 and max(seconds) < 60  # such as 000000 to 000059
    if len(set(seconds)) == 1 or is_counter:
        return None
    clock = NumericField(seconds, len(str(SECONDS_PER_DAY)), is_clock=True)
    return [clock, *map(_make_field, zip(*remainders, strict=False))]
