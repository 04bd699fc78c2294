"""The sliding window over a stream of any length."""

from collections import deque
from collections.abc import Iterable, Iterator

from ..constants import WINDOW_LENGTH

MAX_LOOKAHEAD = (WINDOW_LENGTH - 1) // 2  # centers the window
# The maximum number of items awaiting a window, which bounds the memory for a freeze frame.
MAX_PENDING_COUNT = 4 * WINDOW_LENGTH


def sort_indices_by_distance(frame_count: int, reference: int) -> list[int]:
    """Return the network's frame order: by decreasing distance from the index `reference`."""
    return sorted(range(frame_count), key=lambda index: -abs(index - reference))


class SlidingWindow[Item]:
    """Gives each item a window of up to `length` consecutive items, `lookahead` of them later.

    Near an end of the stream, the window shifts inwards, unless it `is_causal`: then no item
    waits for a later one. An item that is the same object as its predecessor is a repeat: it gets
    a window too, but no window contains it twice.
    """

    def __init__(
        self, lookahead: int, length: int = WINDOW_LENGTH, is_causal: bool = False
    ) -> None:
        self.lookahead, self.length, self.is_causal = lookahead, length, is_causal
        self._window: list[Item] = []
        self._pending: deque[int] = deque()  # each pending item's index among the distinct items
        self._distinct_count = 0

    def push_items(self, items: Iterable[Item], is_final: bool) -> Iterator[tuple[list[Item], int]]:
        """Yield each window that is complete, with its item's index. `is_final` ends the stream."""
        for item in items:
            if not self._window or item is not self._window[-1]:
                self._window = [*self._window[1 - self.length :], item]
                self._distinct_count += 1
            self._pending.append(self._distinct_count - 1)
            while self._pending and (
                self.is_causal
                or self._distinct_count >= max(self.length, self._pending[0] + self.lookahead + 1)
                or len(self._pending) > MAX_PENDING_COUNT
            ):
                yield self._pop_window()
        while is_final and self._pending:
            yield self._pop_window()
        if is_final:
            self._window, self._distinct_count = [], 0

    def _pop_window(self) -> tuple[list[Item], int]:
        return self._window, self._pending.popleft() - (self._distinct_count - len(self._window))


def iter_windows[Item](items: Iterable[Item], two_sided: bool) -> Iterator[tuple[list[Item], int]]:
    """Yield the `SlidingWindow` of each of `items`, and the item's index in it."""
    return SlidingWindow[Item](MAX_LOOKAHEAD if two_sided else 0).push_items(items, is_final=True)
