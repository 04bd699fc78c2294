"""The frame formats, by name and by file suffix."""

from pathlib import Path

from ..options import Options
from .camera import CameraFile
from .dng import DngFile
from .dump import DumpFile
from .frame_file import FrameFile
from .images import PgmFile, PngFile, TiffFile
from .npy import NpyFile

# In priority order: if two formats have equal file counts in a directory, the earlier is primary.
FORMATS: tuple[type[FrameFile], ...] = (
    DngFile,
    CameraFile,
    NpyFile,
    TiffFile,
    PngFile,
    PgmFile,
    DumpFile,
)
FORMATS_BY_NAME = {file_format.name.lower(): file_format for file_format in FORMATS}
FORMATS_BY_SUFFIX = {
    suffix: file_format for file_format in FORMATS for suffix in file_format.suffixes
}
RAW_FORMATS = (DngFile, CameraFile)  # those that identify their content as sensor data
PROCESSED_SUFFIXES = (".jpg", ".jpeg", ".heic", ".mp4", ".mov")
# The formats that cannot be read, and the remedy.
FORMAT_HINTS = {
    ".mlv": "is a Magic Lantern video; export it to CinemaDNG with MLV App",
    ".mcraw": "is a MotionCam video; export it to CinemaDNG with MotionCam Tools",
    **{
        suffix: f"is a {name} video, which only its maker's SDK decodes; record CinemaDNG instead"
        for suffix, name in (
            (".braw", "Blackmagic RAW"),
            (".r3d", "RED"),
            (".crm", "Canon Cinema RAW Light"),
            (".nev", "Nikon N-RAW"),
        )
    },
    **dict.fromkeys(
        PROCESSED_SUFFIXES, "is a processed image or video; pass the RAW frames as DNG"
    ),
}


def open_frame(path: Path, options: Options, index: int = 0) -> FrameFile:
    """Open frame `index` of `path` with the reader for its suffix. Reads only the header."""
    return FORMATS_BY_SUFFIX[path.suffix.lower()](path, options, index)
