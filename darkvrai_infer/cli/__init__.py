"""The command-line interface. It imports the library lazily, so `--help` does not import torch."""

import io
import logging
import sys
from typing import NoReturn

import click

from ..errors import InputError, is_out_of_memory
from . import adapt, demo, evaluate, export, info, merge, pack_submission, run, train
from .process_setup import log

COMMANDS = (
    run.run,
    merge.merge,
    evaluate.evaluate,
    pack_submission.pack_submission,
    info.info,
    demo.demo,
    train.train,
    adapt.adapt,
    export.export,
)


@click.group(commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="darkvrai-infer")
def cli() -> None:
    """Denoise low-light RAW video."""


class _TqdmLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        """Write `record` to stderr without corrupting an active progress bar."""
        from tqdm import tqdm

        tqdm.write(record.getMessage(), sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    """Run a command. User and I/O errors print one line to stderr and exit with a nonzero code."""
    log.handlers = [_TqdmLogHandler()]
    log.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a path may not be valid in its encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        cli(arguments, "darkvrai-infer", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.ClickException as error:
        _exit_with_error(error.format_message(), error.exit_code)
    except click.Abort:
        _exit_with_error("interrupted", 130)
    except InputError as error:
        _exit_with_error(str(error))
    except Exception as error:
        if is_out_of_memory(error):
            subject = " ".join(["out of memory", *getattr(error, "__notes__", [])[:1]])
            _exit_with_error(f"{subject}; free some memory, or set a smaller --tile or --crop")
        if not isinstance(error, OSError):
            raise
        _exit_with_error(f"{error.filename}: {error.strerror}" if error.filename else str(error))


def _exit_with_error(message: str, exit_code: int = 1) -> NoReturn:
    click.echo("Error: " + " ".join(message.splitlines()), err=True)
    sys.exit(exit_code)
