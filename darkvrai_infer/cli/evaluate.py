"""The `evaluate` command."""

from pathlib import Path
from typing import Any

import click

import darkvrai_infer as dv

from ..errors import InputError
from .process_setup import import_torch, log
from .shared_options import (
    EXISTING_PATH_TYPE,
    FILE_TYPE,
    IntegerTuple,
    inference_options,
    layout_options,
    pop_file_options,
)

GROUPINGS = ("clip", "scene", "iso", "sensor", "condition", "1", "2", "3", "4")


@click.command()
@click.option(
    "--input",
    "sources",
    type=EXISTING_PATH_TYPE,
    required=True,
    multiple=True,
    help="Noisy clips, or .npz files that contain `gt`, for which it may be repeated.",
)
@click.option("--clean", type=EXISTING_PATH_TYPE, help="The references of the noisy clips.")
@click.option(
    "--results",
    type=EXISTING_PATH_TYPE,
    multiple=True,
    help="Another method's outputs, to score. May be repeated.",
)
@click.option(
    "--results-levels",
    type=IntegerTuple("BLACK,WHITE", "#,#"),
    help="Levels of --results.  [default: those of the input]",
)
@click.option(
    "--scene",
    "scenes",
    metavar="NAME",
    multiple=True,
    help="Score only the scenes that match this name or glob pattern. May be repeated.",
)
@click.option("--all-takes", is_flag=True, help="Score every noisy take, not only the first.")
@click.option(
    "--group-by",
    type=click.Choice(GROUPINGS, case_sensitive=False),
    multiple=True,
    help="Rows of the table; a number is a directory level. May be repeated.",
)
@click.option("--json", "json_path", type=FILE_TYPE, help="Also write the scores to this file.")
@click.option("--csv", "csv_path", type=FILE_TYPE, help="Write each frame's scores to this file.")
@click.option(
    "--report",
    is_flag=False,
    flag_value="report.html",
    type=FILE_TYPE,
    metavar="[FILE]",
    help="Write an HTML page of the scores.  [FILE: report.html]",
)
@click.option(
    "--model",
    "model_names",
    multiple=True,
    help="fast, full, or a weights file. May be repeated.  [default: fast, without --results]",
)
@inference_options
@layout_options
def evaluate(
    sources: tuple[Path, ...],
    clean: Path | None,
    results: tuple[Path, ...],
    results_levels: tuple[int, int] | None,
    scenes: tuple[str, ...],
    all_takes: bool,
    group_by: tuple[str, ...],
    json_path: Path | None,
    csv_path: Path | None,
    report: Path | None,
    model_names: tuple[str, ...],
    **parameters: Any,
) -> None:
    """Score and compare models against ground truth: PSNR, SSIM and flicker."""
    options = pop_file_options(parameters)
    output_paths = [path.resolve() for path in (json_path, csv_path, report) if path]
    if len(set(output_paths)) < len(output_paths):
        raise InputError(f"--json={json_path}, --csv={csv_path} and --report={report} must differ")
    import_torch()
    from ..jobs import score_files, score_table

    if json_path:
        score_files.check_json_replaceable(json_path)
    if csv_path:
        score_files.check_csv_replaceable(csv_path)
    names = model_names if model_names or results else ["fast"]
    scores = dv.evaluate(
        [dv.load_model(name, **parameters) for name in names],
        sources,
        clean=clean,
        results=results,
        options=options,
        results_levels=results_levels,
        scenes=scenes,
        all_takes=all_takes,
        report=report,
        group_by=group_by,
        progress_bar=True,
    )
    click.echo(score_table.format_table(scores, group_by))
    if json_path:
        score_files.write_json(json_path, scores, group_by)
    if csv_path:
        score_files.write_csv(csv_path, scores)
    if report:
        log.info(f"Report: {report}")
