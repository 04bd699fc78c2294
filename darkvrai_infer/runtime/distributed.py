"""Collective operations over the torchrun processes. Without torchrun, `world_size` is 1."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as distributed

from ..errors import InputError

# A rank may block in a collective for hours while another preprocesses or restores.
PROCESS_GROUP_TIMEOUT = timedelta(days=2)


@dataclass(frozen=True)
class ProcessGroup:
    """This process's rank and the number of processes."""

    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        """True on rank 0."""
        return self.rank == 0

    def gather[Result](self, value: Result) -> list[Result]:
        """Return the `value` of every rank, in rank order. Blocks until all ranks call it."""
        values: list[Any] = [value] * self.world_size
        if self.world_size > 1:
            distributed.all_gather_object(values, value)
        return values

    def average_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        """Replace `tensor` with its mean over the ranks, in place, and return it."""
        if self.world_size > 1:
            distributed.all_reduce(tensor.div_(self.world_size))
        return tensor

    def run_on_all_ranks[Result](self, task: Callable[[], Result]) -> list[Result]:
        """Run `task` on every rank and return the results in rank order.

        An `InputError` or `OSError` on one rank is raised on all ranks, to prevent a deadlock.
        """
        outcome: Result | InputError | OSError
        try:
            outcome = task()
        except (InputError, OSError) as error:
            outcome = error
        results: list[Any] = self.gather(outcome)
        for result in results:
            if isinstance(result, InputError | OSError):
                raise result
        return results

    def run_on_main_process[Result](self, task: Callable[[], Result]) -> Result:
        """Run `task` on rank 0 only, and return its result on every rank."""
        return self.run_on_all_ranks(lambda: [task()] if self.is_main_process else [])[0][0]


def get_process_group() -> ProcessGroup:
    """Return the initialized process group, or a single-process group if there is none."""
    if distributed.is_available() and distributed.is_initialized():
        return ProcessGroup(distributed.get_rank(), distributed.get_world_size())
    return ProcessGroup()


@contextmanager
def init_process_group() -> Iterator[ProcessGroup]:
    """Initialize `torch.distributed` for the block, if torchrun started multiple processes."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "TORCHELASTIC_RUN_ID" not in os.environ:
        yield ProcessGroup()
        return
    use_nccl = torch.cuda.is_available() and distributed.is_nccl_available()
    if use_nccl:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    distributed.init_process_group(
        "cpu:gloo,cuda:nccl" if use_nccl else "gloo", timeout=PROCESS_GROUP_TIMEOUT
    )
    try:
        yield get_process_group()
    finally:
        distributed.destroy_process_group()
