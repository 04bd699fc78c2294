import os

import pytest
import torch
from hypothesis import settings

from darkvrai_infer import load_model
from darkvrai_infer.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    # The test processes, which start later, already use every core.
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENCV_FOR_THREADS_NUM"] = "1"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Escape paths that are not UTF-8 in the captured log, which a test process cannot send."""
    report = yield
    report.sections = [
        (name, text.encode(errors="replace").decode()) for name, text in report.sections
    ]
    return report


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(scope="session")
def model():
    return load_model(device="cpu")


@pytest.fixture
def two_threads():
    """Enable the concurrent paths of a CPU."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(thread_count)


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capfd):
    """Return a function that runs a command and returns its stdout and stderr."""

    def run_command(*arguments):
        main([str(argument) for argument in arguments])
        return "".join(capfd.readouterr())

    return run_command


@pytest.fixture
def run_cli_expecting_error(capfd):
    """Return a function that runs a failing command and returns its one-line error message."""

    def run_command(*arguments):
        capfd.readouterr()
        with pytest.raises(SystemExit) as exception_info:
            main([str(argument) for argument in arguments])
        assert exception_info.value.code
        stderr_lines = capfd.readouterr().err.splitlines()
        lines = [line for line in stderr_lines if not line.startswith("Restoring ")]
        assert len(lines) == 1 and lines[0].startswith("Error: "), lines
        return lines[0]

    return run_command
