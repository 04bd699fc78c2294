"""Records a restoration's cuts, noise estimates and time per stage."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from ..sensor.noise import Noise

STAGES = ("reading", "hot pixels and cuts", "noise and alignment", "network", "writing")
READING, PREPROCESSING, ALIGNMENT, NETWORK, WRITING = STAGES
WAITING = "waiting"  # blocked on another thread, which records that time itself

_lock = threading.Lock()
_thread_state = threading.local()


@dataclass
class Journal:
    """The diagnostics of a restoration: time per stage, cuts and noise estimates."""

    seconds: dict[str, float] = field(default_factory=dict)  # by stage, summed over threads
    cuts: set[int] = field(default_factory=set)  # start index of each shot but the first
    noises: list[Noise] = field(default_factory=list)  # one for each frame restored

    @contextmanager
    def time_stage(self, name: str) -> Iterator[None]:
        """Add the time spent in this context to stage `name`, excluding nested stages."""
        recorded_seconds, start_time = getattr(_thread_state, "seconds", 0.0), time.perf_counter()
        try:
            yield
        finally:
            elapsed_seconds = time.perf_counter() - start_time
            nested_seconds = getattr(_thread_state, "seconds", 0.0) - recorded_seconds
            self._add_seconds(name, elapsed_seconds - nested_seconds)
            _thread_state.seconds = recorded_seconds + elapsed_seconds

    def time_iteration[Item](self, name: str, items: Iterable[Item]) -> Iterator[Item]:
        """Yield `items`, and add the time spent producing them to stage `name`."""
        iterator = iter(items)
        with suppress(StopIteration):
            while True:
                with self.time_stage(name):
                    item = next(iterator)
                yield item

    def merge(self, other: "Journal", first_frame: int = 0) -> None:
        """Merge `other` into this journal, offsetting its cuts by `first_frame`."""
        for name, seconds in other.seconds.items():
            self._add_seconds(name, seconds)
        self.cuts |= {first_frame + cut for cut in other.cuts}
        self.noises += other.noises

    def _add_seconds(self, name: str, seconds: float) -> None:
        with _lock:
            self.seconds[name] = self.seconds.get(name, 0.0) + seconds
