"""Runs tensor functions as CUDA graphs, which removes their per-kernel launch overhead.

Such a function must not synchronize with the host: it may not branch on a tensor's value, or
upload a constant. `can_skip` and `cache_constant` provide for both.
"""

import logging
import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, lru_cache, update_wrapper, wraps
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_flatten, tree_map_only

log = logging.getLogger(__name__)

WARM_UP_CALL_COUNT = 2  # eager calls, in which libraries initialize and constants are cached


@dataclass(eq=False)
class Capture:
    graph: torch.cuda.CUDAGraph
    signature: Any
    inputs: list[Tensor]
    outputs: Any
    constants: list[Any]  # keeps the cached tensors that the graph reads alive


class ThreadState(threading.local):
    constants: list[Any] | None = None  # a list while a `GraphedFunction` runs in this thread


_thread_state = ThreadState()
# All graphs of a device share a memory pool. That is safe because their replays are serialized,
# and their outputs are copied at once.
_lock = threading.Lock()
_captures: WeakSet[Capture] = WeakSet()


class GraphedFunction[**Parameters, Result]:
    """Calls `function` eagerly, or as a CUDA graph once the same input signature recurs.

    Its arguments are nested tuples, lists and dictionaries of tensors and constants, which it
    must not modify. Only the latest graph is kept, which bounds the memory.
    """

    def __init__(self, function: Callable[Parameters, Result]) -> None:
        update_wrapper(self, function)
        self.function: Callable[..., Result] = function
        self._capture: Capture | None = None
        self._signature, self._call_count = None, 0  # of the consecutive equal calls

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        leaves, structure = tree_flatten((args, kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        device = tensors[0].device
        needs_autograd = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
        if device.type != "cuda" or needs_autograd or _thread_state.constants is not None:
            return self.function(*args, **kwargs)
        shapes = [(x.shape, x.dtype) if isinstance(x, Tensor) else x for x in leaves]
        signature: Any = device, torch.is_inference_mode_enabled(), structure, shapes
        with _lock:
            self._call_count = self._call_count + 1 if signature == self._signature else 1
            self._signature, _thread_state.constants = signature, []
            try:
                if self._call_count == WARM_UP_CALL_COUNT + 1 and not self._is_captured():
                    self._capture_graph(device, args, kwargs)
                if not (self._capture and self._is_captured()):
                    return self.function(*args, **kwargs)
            finally:
                _thread_state.constants = None
            torch._foreach_copy_(self._capture.inputs, tensors)
            self._capture.graph.replay()
            return tree_map_only(Tensor, Tensor.clone, self._capture.outputs)

    def _is_captured(self) -> bool:
        return self._capture is not None and self._capture.signature == self._signature

    def _capture_graph(self, device: torch.device, args: Any, kwargs: Any) -> None:
        self._capture, graph = None, torch.cuda.CUDAGraph()
        sibling = next((x for x in _captures if x.inputs[0].device == device), None)
        pool, stream = sibling.graph.pool() if sibling else None, _get_capture_stream(device)
        try:
            args, kwargs = tree_map_only(Tensor, Tensor.clone, (args, kwargs))
            # The outer context restores the current stream, which a failed capture does not.
            with (
                torch.cuda.stream(torch.cuda.current_stream(device)),
                torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"),
            ):
                outputs = self.function(*args, **kwargs)
        except RuntimeError as error:
            name, cause = self.function.__name__, str(error).splitlines()[0]
            log.warning(f"Running {name} without a CUDA graph: {cause}")
            _captures.clear()  # a failed capture leaves its pool unusable for further ones
            return
        inputs = [leaf for leaf in tree_flatten((args, kwargs))[0] if isinstance(leaf, Tensor)]
        constants = _thread_state.constants or []
        self._capture = Capture(graph, self._signature, inputs, outputs, constants)
        _captures.add(self._capture)


def cache_constant[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Cache the tensors that `function` makes from hashable arguments, such as a device."""
    cached = lru_cache(64)(torch.inference_mode(False)(function))  # training may reuse them

    @wraps(function)
    def get_constant(*arguments: Any) -> Result:
        if torch.compiler.is_dynamo_compiling():
            return function(*arguments)
        # An export stores the constant, not the operations that make it.
        with _disable_current_modes() if torch.compiler.is_exporting() else nullcontext():
            constant = cached(*arguments)
        if _thread_state.constants is not None:
            _thread_state.constants.append(constant)
        return constant

    return get_constant


def is_eager_cpu(tensor: Tensor) -> bool:
    """True if code may depend on the values of `tensor`, at no cost: on a CPU, and not traced."""
    return tensor.is_cpu and not torch.compiler.is_compiling()


def can_skip(condition: Tensor) -> bool:
    """True if `condition` is known to be 0 everywhere, so that the work it gates has no effect."""
    return is_eager_cpu(condition) and not condition.any()


@cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    """Return one stream per device: graphs share memory only if they were captured on the same."""
    return torch.cuda.Stream(device)
