"""An ordered, threaded map with bounded prefetch."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor


def map_with_prefetch[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    worker_count: int = 1,
    initializer: Callable[[], None] | None = None,
) -> Generator[Result, None, None]:
    """Yield `function(item)` in order, with at most `worker_count` + 1 calls pending."""
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(worker_count, initializer=initializer)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > worker_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
