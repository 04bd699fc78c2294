"""The ISO speed and the timecode of a frame."""

from .exif import ISO_SPEED
from .frame_file import FrameFile

TIME_CODES = 51043  # CinemaDNG: 8 bytes for each, in the layout of SMPTE 331M
DROP_FRAME_FLAG = 0x40
TIME_CODE_MASKS = (0x3F, 0x7F, 0x7F, 0x3F)  # the BCD digits of frames, seconds, minutes and hours


def read_iso(frame: FrameFile) -> int | None:
    """Return the ISO speed of `frame`, if it stores one."""
    directory = frame.find_tag_directory(ISO_SPEED)
    return next(filter(None, directory.get_integers(ISO_SPEED)), None) if directory else None


def read_timecode(frame: FrameFile) -> str | None:
    """Return the timecode of `frame` as HH:MM:SS:FF, with `;` before FF for drop frame."""
    directory = frame.find_tag_directory(TIME_CODES)
    data = directory.entries[TIME_CODES].data[:4] if directory else b""
    fields = [f"{byte & mask:02x}" for byte, mask in zip(data, TIME_CODE_MASKS, strict=False)]
    if len(fields) < 4 or not "".join(fields).isdecimal():
        return None
    return ":".join(fields[:0:-1]) + (";" if data[0] & DROP_FRAME_FLAG else ":") + fields[0]
