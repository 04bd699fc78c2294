"""Tiling, windows and packing, without a network."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from darkvrai_infer.imaging.bayer import PlaneLayout
from darkvrai_infer.imaging.tiling import blend_tiles, plan_tiles
from darkvrai_infer.motion.sliding_window import (
    MAX_PENDING_COUNT,
    iter_windows,
    sort_indices_by_distance,
)

PATTERNS = st.sampled_from(["RGGB", "BGGR", "GRBG", "GBRG"])


@given(st.integers(12, 400), st.integers(12, 400), st.integers(64, 300))
def test_blended_tiles_reconstruct_image(height, width, max_tile_size):
    image = torch.arange(2.0 * height * width).view(2, height, width)
    tiles = plan_tiles(height, width, max_tile_size)
    (shape,) = {tile.extract(image).shape[1:] for tile in tiles}
    assert max(shape) <= max_tile_size and shape[0] % 16 == shape[1] % 16 == 0
    torch.testing.assert_close(
        blend_tiles(((tile, tile.extract(image)) for tile in tiles), image), image
    )


def test_blending_is_smooth_across_tile_overlap():
    image = torch.zeros(1, 48, 128)
    results = (
        (tile, tile.extract(image) + index) for index, tile in enumerate(plan_tiles(48, 128, 80))
    )
    row = blend_tiles(results, image)[0, 20]
    assert row[0] == 0 and row[-1] == 1 and row.diff().max() < 0.2


@given(st.integers(0, 40), st.booleans())
def test_each_frame_has_one_full_window_with_bounded_lookahead(frame_count, two_sided):
    read_indices = []
    stream = (read_indices.append(index) or index for index in range(frame_count))
    reference_indices = []
    for window, reference_index in iter_windows(stream, two_sided):
        index = window[reference_index]
        reference_indices.append(index)
        assert window == list(range(window[0], window[0] + min(frame_count, 10)))
        assert window[-1] == min(frame_count - 1, max(9, index + 4 * two_sided)) == read_indices[-1]
    assert reference_indices == list(range(frame_count))


@given(st.lists(st.integers(1, 4) | st.just(90), max_size=25), st.booleans())
def test_duplicate_frames_have_own_window_and_are_deduplicated(repeat_counts, two_sided):
    items = [
        item
        for index, repeat_count in enumerate(repeat_counts)
        for item in [[index]] * repeat_count
    ]
    consumed = []
    windows = iter_windows((consumed.append(item) or item for item in items), two_sided)
    for position, (item, (window, index)) in enumerate(zip(items, windows, strict=True)):
        assert window[index] is item and len(consumed) <= position + MAX_PENDING_COUNT + 1
        assert window == [[window[0][0] + offset] for offset in range(len(window))]
        if max(repeat_counts) <= 4:
            assert len(window) == min(10, len(repeat_counts))


def test_indices_are_sorted_by_descending_distance():
    assert sort_indices_by_distance(10, 9) == list(range(10))
    assert sort_indices_by_distance(10, 0) == list(range(9, -1, -1))
    assert sort_indices_by_distance(10, 5) == [0, 1, 9, 2, 8, 3, 7, 4, 6, 5]


@given(st.integers(24, 70), st.integers(24, 70), PATTERNS, st.booleans())
def test_packing_round_trips_with_green_in_planes_1_and_2(height, width, pattern, is_pattern_given):
    levels = torch.tensor([{"R": 1.0, "G": 3.0, "B": 2.0}[color] for color in pattern])
    mosaic = levels.view(2, 2).repeat(35, 35)[:height, :width] + torch.rand(height, width) / 10
    packing = PlaneLayout.from_mosaic(mosaic, pattern if is_pattern_given else None)
    planes = packing.pack_bayer(mosaic)
    assert (planes[1:3] >= 3).all() and (planes[[0, 3]] < 3).all()
    assert torch.equal(packing.unpack_bayer(planes), mosaic)
