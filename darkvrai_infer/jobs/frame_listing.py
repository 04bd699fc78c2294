"""Lists the frames of a clip, and identifies those whose headers are unreadable or inconsistent."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..errors import InputError, format_names
from ..formats.clips import Clip
from ..formats.registry import open_frame
from ..options import Options

MAX_DETAILED_ERROR_COUNT = 3

FrameRef = tuple[Path, int]  # file path and frame index in that file


def list_frames(clip: Clip, options: Options) -> tuple[list[FrameRef], list[int], dict[int, str]]:
    """Return all frames in order, their output sizes in bytes, and the error messages by index.

    A frame is invalid if its header is unreadable, or its layout is not the clip's most common one.
    """
    if len(clip.files) == 1:
        frame = open_frame(clip.files[0], options)
        inputs = [(clip.files[0], index) for index in range(frame.frame_count)]
        return inputs, [frame.estimate_output_size()] * frame.frame_count, {}
    layouts, output_sizes, errors = {}, [0] * len(clip.files), {}
    for index, path in enumerate(clip.files):
        try:
            frame = open_frame(path, options)
        except InputError as error:
            errors[index] = str(error)
            continue
        if frame.frame_count > 1:
            errors[index] = f"{path}: contains {frame.frame_count} frames; pass it as --input"
        else:
            output_sizes[index] = frame.estimate_output_size()
            pattern = f" with CFA pattern {frame.pattern}" if frame.pattern else ""
            layouts[index] = f"{frame.shape[1]}x{frame.shape[0]}{pattern}"
    for expected_layout, _ in Counter(layouts.values()).most_common(1):
        errors |= {
            index: f"{clip.files[index]}: is {layout}, but the clip is {expected_layout}; "
            "move it to another directory"
            for index, layout in layouts.items()
            if layout != expected_layout
        }
    return [(path, 0) for path in clip.files], output_sizes, errors


def format_frame_errors(inputs: Sequence[FrameRef], errors: Mapping[int, str]) -> str:
    """Return one line with the first messages of `errors`, and the names of the other frames."""
    indices = sorted(errors)
    is_stack = inputs[-1][1] > 0
    messages = [errors[index] for index in indices[:MAX_DETAILED_ERROR_COUNT]]
    if other_indices := indices[MAX_DETAILED_ERROR_COUNT:]:
        names = [f"frame {i}" if is_stack else inputs[i][0].name for i in other_indices]
        messages.append(f"also invalid: {format_names(names)}")
    return " | ".join(messages)
