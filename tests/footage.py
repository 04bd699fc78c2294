"""Test footage, generated without the product's simulator or DNG writer."""

from pathlib import Path

import cv2
import numpy as np
import tifffile

SHOT, READ = 2e-3, 2e-5


def make_panning_clip(frame_count=10, shape=(96, 128), velocity=(2.6, 0.7), pattern="RGGB", seed=0):
    """Return clean float32 [N, H, W] mosaics of a texture at `velocity` pixels per frame."""
    rng = np.random.default_rng(seed)
    margin = int(frame_count * max(map(abs, velocity))) + 8
    size = (shape[1] + 2 * margin, shape[0] + 2 * margin)

    def make_noise_octave(cell_size, channel_count, interpolation):
        coarse = rng.random(
            (size[1] // cell_size + 2, size[0] // cell_size + 2, channel_count), np.float32
        )
        return np.atleast_3d(cv2.resize(coarse, size, interpolation=interpolation))

    texture = make_noise_octave(60, 3, cv2.INTER_LINEAR) + 0.6
    texture *= (0.2 + make_noise_octave(17, 1, cv2.INTER_NEAREST)) ** 2 * (
        0.7 + 0.6 * make_noise_octave(4, 1, cv2.INTER_LINEAR)
    )
    texture = cv2.GaussianBlur(texture, (0, 0), 0.8) * np.float32([0.08, 0.16, 0.1])
    y, x = np.indices(shape)
    color_indices = np.array(["RGB".index(color) for color in pattern])[2 * (y % 2) + x % 2]
    frames = []
    for frame_index in range(frame_count):
        matrix = np.array(
            [
                [1, 0, velocity[0] * frame_index - margin],
                [0, 1, velocity[1] * frame_index - margin],
            ],
            float,
        )
        frames.append(
            cv2.warpAffine(texture, matrix, shape[::-1], flags=cv2.INTER_CUBIC)[y, x, color_indices]
        )
    return np.stack(frames).clip(0)


def add_noise(clean, shot=SHOT, read=READ, seed=1):
    """Add Poisson-Gaussian noise of variance `shot * clean + read`; return float32, at most 1."""
    rng = np.random.default_rng(seed)
    signal = rng.poisson(clean / shot) * shot if shot else clean
    return (signal + rng.normal(0, read**0.5, clean.shape)).clip(None, 1).astype(np.float32)


def compute_psnr(image, ground_truth):
    """Return the PSNR in dB for a peak value of 1."""
    return -10 * np.log10(np.mean((np.asarray(image, float) - ground_truth) ** 2))


def write_dng(
    path, codes, *, black=(256,), white=4095, pattern="RGGB", encoding="plain", bits=16,
    sub_ifd=False, byteorder="<", tags=(),
):  # fmt: skip
    """Write [H, W] `codes` as a DNG. `encoding` is plain, strips, tiles, jpeg or jpeg tiles."""
    codes = np.asarray(codes).astype(np.uint16)
    root_tags = [
        (271, "s", 0, "Test", True),
        (50706, "B", 4, (1, 4, 0, 0), True),
        (50708, "s", 0, "Test camera", True),
        (50721, "2i", 9, [n for v in np.eye(3, dtype=int).flat for n in (v, 1)], True),
        (51043, "B", 8, tuple(range(8)), True),
        (51044, "2i", 1, (24000, 1001), True),
    ]
    repeat_size = int(len(black) ** 0.5)
    raw_tags = [
        (33421, "H", 2, (2, 2), True),
        (33422, "B", 4, tuple("RGB".index(color) for color in pattern), True),
        (50713, "H", 2, (repeat_size, repeat_size), True),
        (50714, "2I", len(black), [n for level in black for n in (int(level * 4), 4)], True),
        (50717, "I", 1, white, True),
        *tags,
    ]
    data, layout = codes, {"rowsperstrip": 16 if encoding == "strips" else len(codes)}
    segments = [codes]
    if encoding.endswith("tiles"):
        layout, padded = {"tile": (32, 32)}, np.pad(codes, [(0, -n % 32) for n in codes.shape])
        rows, columns = (range(0, size, 32) for size in padded.shape)
        segments = [padded[y : y + 32, x : x + 32].copy() for y in rows for x in columns]
    if encoding.startswith("jpeg"):
        import imagecodecs

        data = (imagecodecs.ljpeg_encode(segment, bitspersample=bits) for segment in segments)
        layout |= {"shape": codes.shape, "dtype": codes.dtype, "compression": 7}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path, byteorder=byteorder) as file:
        if sub_ifd:
            thumbnail = np.arange(16 * 16 * 3, dtype=np.uint8).reshape(16, 16, 3)
            file.write(thumbnail, subfiletype=1, subifds=1, extratags=root_tags, metadata=None)
        extra_tags = raw_tags if sub_ifd else raw_tags + root_tags
        file.write(
            data, subfiletype=2, photometric=32803, extratags=extra_tags, metadata=None, **layout
        )
    with tifffile.TiffFile(path, mode="r+b") as file:
        get_raw_page(file).tags["NewSubfileType"].overwrite(0)  # tifffile omits the value 0
        if encoding.startswith("jpeg"):  # tifffile assumes 8 or 12 bits for JPEG
            get_raw_page(file).tags["BitsPerSample"].overwrite(bits)
    return Path(path)


def get_raw_page(file):
    """Return the first SubIFD of a `tifffile.TiffFile`, or else its first page."""
    first_page = file.pages[0]
    return first_page.pages[0] if first_page.pages else first_page


def write_dng_clip(directory, frames, name="frame_{:03}.dng", **options):
    """Write normalized `frames` as DNGs with levels 256 and 4095; return their paths."""
    codes = np.rint(np.asarray(frames) * (4095 - 256) + 256).clip(0, 4095)
    return [
        write_dng(Path(directory, name.format(index)), frame, **options)
        for index, frame in enumerate(codes)
    ]


def read_dng(path):
    """Return the visible mosaic as decoded by LibRaw, with black at 0 and white at 1."""
    import rawpy

    with rawpy.imread(str(path)) as raw:
        black = np.array(raw.black_level_per_channel)[raw.raw_colors_visible]
        return (raw.raw_image_visible - black) / (raw.white_level - black.max())


def write_npy_clip(directory, frames):
    """Write `frames` as 1.npy, 2.npy and so on."""
    Path(directory).mkdir(parents=True, exist_ok=True)
    for index, frame in enumerate(frames):
        np.save(Path(directory, f"{index + 1}.npy"), frame)


def write_sequence(path, shape=(64, 96), seed=0, **replacements):
    """Write a challenge sequence and return its arrays. A replacement of None omits its key."""
    clean = make_panning_clip(10, shape, seed=seed)
    arrays = {f"frame_{n:02}": frame for n, frame in enumerate(add_noise(clean).clip(0))}
    arrays = arrays | {"gt": clean[-1]} | replacements
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **{key: array for key, array in arrays.items() if array is not None})
    return arrays


def take_file_snapshot(directory):
    """Return the bytes of every file under `directory`, by relative path."""
    files = (path for path in Path(directory).rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}
