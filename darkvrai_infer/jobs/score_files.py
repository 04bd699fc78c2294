"""Writes scores as JSON and CSV, and replaces only such files."""

import csv
import io
import json
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from ..report.overwrite_check import check_output_file
from ..runtime.atomic import lock_output, write_bytes
from .score_summary import (
    format_grouping,
    select_default_groupings,
    summarize_groups,
    summarize_scores,
)
from .scores import METRIC_FIELDS, Score

REQUIRED_JSON_KEYS = {"mean", "by_sensor", "by_condition", "sequences"}
MAX_JSON_BYTES = 1 << 27
CSV_HEADER = ",".join(("method", "scene", "clip", "frame", *METRIC_FIELDS)) + "\r\n"
# What a spreadsheet may convert: anything that starts with no letter, booleans and dates.
CONVERTIBLE_PATTERN = re.compile(
    r"[\W\d]|(true|false)\s*$"
    r"|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-\d\s,./]+$",
    re.IGNORECASE,
)


def write_json(path: Path, scores: Sequence[Score], groupings: Sequence[str] = ()) -> None:
    """Write `scores`, the first method's means, and the comparison of all methods."""
    method, summary = scores[0].method, summarize_scores(scores)
    report = {
        "mean": summary.means[method],
        **{
            f"by_{grouping}": {
                label: group.means[method]
                for label, group in summarize_groups(scores, grouping).items()
            }
            for grouping in ("sensor", "condition")
        },
        "summary": asdict(summary),
        "groups": {
            format_grouping(grouping): {
                label: asdict(group) for label, group in summarize_groups(scores, grouping).items()
            }
            for grouping in groupings or select_default_groupings(scores)
        },
        "sequences": [asdict(score) for score in scores],
    }
    with lock_output(path):
        check_json_replaceable(path)
        write_bytes(path, json.dumps(report, indent=1).encode())


def write_csv(path: Path, scores: Sequence[Score]) -> None:
    """Write a row for each method and frame."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_STRINGS)
    for score in scores:
        for frame_name, metrics in score.frames.items():
            names = map(_escape_text, (score.method, score.scene, score.name, frame_name))
            writer.writerow([*names, *map(metrics.get, METRIC_FIELDS)])
    content = CSV_HEADER + text.getvalue()
    encoding = "ascii" if content.isascii() else "utf-8-sig"  # Excel needs the byte order mark
    with lock_output(path):
        check_csv_replaceable(path)
        write_bytes(path, content.encode(encoding, "backslashreplace"))


def check_json_replaceable(path: Path) -> None:
    """Raise `InputError` unless `path` can be created, or `write_json` wrote it."""
    check_output_file(path, "a JSON score file of `evaluate`", _is_json_score_file)


def check_csv_replaceable(path: Path) -> None:
    """Raise `InputError` unless `path` can be created, or `write_csv` wrote it."""
    check_output_file(path, "a CSV score file of `evaluate`", _is_csv_score_file)


def _escape_text(name: str) -> str:
    """Prefix an apostrophe to a `name` that would become a formula, number, date or boolean."""
    return "'" + name if CONVERTIBLE_PATTERN.match(name) else name


def _is_csv_score_file(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return file.read(len(CSV_HEADER)) == CSV_HEADER


def _is_json_score_file(path: Path) -> bool:
    if path.stat().st_size > MAX_JSON_BYTES:
        return False
    try:
        report = json.loads(path.read_bytes())
        return report.keys() >= REQUIRED_JSON_KEYS and report["mean"].keys() <= set(METRIC_FIELDS)
    except (ValueError, AttributeError, RecursionError):
        return False
