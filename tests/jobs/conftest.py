from itertools import islice

import pytest

from darkvrai_infer.jobs import streaming


@pytest.fixture
def stub_denoiser(monkeypatch):
    """Replace restoration with the identity, so that outputs can be checked exactly."""

    def restore_clip(model, frames, *_, start, stop, **__):
        return islice(frames, start, stop)

    monkeypatch.setattr(streaming, "restore_window", lambda model, frames, *_, **__: [*frames][-1])
    monkeypatch.setattr(streaming, "restore_clip", restore_clip)
