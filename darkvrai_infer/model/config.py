"""The network's settings, and the three presets."""

from itertools import pairwise
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from ..constants import WINDOW_LENGTH

BlockCount = Annotated[int, Field(ge=0, le=32)]
ChannelCount = Annotated[int, Field(ge=4, le=1024, multiple_of=4)]
PositiveCount = Annotated[int, Field(ge=1, le=32)]


class ModelConfig(BaseModel):
    """The defaults are the paper's sizes. A stored config that lacks a field takes its default."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    # Stage 1: alignment. Tuples run from the fine scale to the coarse.
    width: ChannelCount = 48
    stride: Literal[1, 2, 4] = 1
    encoder_blocks: tuple[BlockCount, BlockCount] = (2, 2)
    alignment_units: tuple[BlockCount, BlockCount, BlockCount] = (2, 1, 1)
    enrich_blocks: BlockCount = 2
    offset_groups: Literal[1, 2, 4, 8] = 8
    scan_state: PositiveCount = 16
    scan_expansion: PositiveCount = 2
    scan_rank: PositiveCount = 3
    feed_forward_width: ChannelCount | None = None  # of BFA blocks; None is 2.66 times `width`
    merge_count: PositiveCount = 2  # number of weighted means of the frames
    motion_features: bool = False  # needs a stride of 4, the resolution of the flows

    # Stage 2: the U-Net. The last width is the bottleneck's.
    denoiser_widths: Annotated[tuple[ChannelCount, ...], Field(min_length=2, max_length=4)] = (
        48, 96, 192, 384,
    )  # fmt: skip
    denoiser_blocks: BlockCount = 4
    bottleneck_blocks: BlockCount = 8
    plain_levels: BlockCount = 0  # number of fine levels that use plain blocks, not NAFBlocks
    output_gate: bool = False  # blends the result with the noisy reference

    # The paper's two contributions.
    c3: bool = True
    boss: bool = True

    # Additions to the paper.
    measured_noise: bool = True
    motion: bool = True
    learned_merge: bool = True
    realign: bool = True
    local_norms: bool = True
    bend_conditions: bool = True
    two_sided: bool = True
    keep_saturated: bool = True

    @property
    def context_level(self) -> int:
        """The level of the denoiser that has stage 1's resolution."""
        return self.stride // 2

    @property
    def merge_cell_size(self) -> int:
        """The size, in packed pixels, of the square cells that have one merge weight per frame."""
        return min(self.stride, 2)

    @property
    def min_parameter_count(self) -> int:
        """A lower bound on the network's size, which validates a file before any allocation."""
        unit_count, widths = sum(self.alignment_units), self.denoiser_widths
        attention_count = sum(self.encoder_blocks) + unit_count * self.enrich_blocks
        scan_count = self.boss * (sum(map(bool, self.encoder_blocks)) + unit_count)
        hidden_width = self.width * (1 + unit_count + scan_count * self.scan_expansion)
        hidden_width += attention_count * (self.width + (self.feed_forward_width or 0))
        return (
            self.width * hidden_width
            + sum(w * (self.denoiser_blocks * w + coarse) for w, coarse in pairwise(widths))
            + self.bottleneck_blocks * widths[-1] ** 2
        )

    @property
    def bytes_per_pixel(self) -> int:
        """A conservative upper bound on inference memory, in bytes per packed pixel of a tile."""
        return 4 * (
            24 * WINDOW_LENGTH * self.width // self.stride**2 + 16 * self.denoiser_widths[0]
        )


ADDITIONS = (
    "measured_noise",
    "motion",
    "learned_merge",
    "realign",
    "local_norms",
    "bend_conditions",
    "two_sided",
    "keep_saturated",
)
SWITCHES = ("c3", "boss", *ADDITIONS)

PRESETS = {
    "fast": ModelConfig(
        width=16,
        stride=4,
        encoder_blocks=(0, 0),
        alignment_units=(0, 0, 1),
        enrich_blocks=0,
        offset_groups=1,
        scan_state=2,
        scan_expansion=1,
        scan_rank=1,
        denoiser_widths=(16, 48, 96),
        denoiser_blocks=1,
        plain_levels=1,
        bottleneck_blocks=2,
        motion_features=True,
        output_gate=True,
    ),
    "full": ModelConfig(
        stride=4,
        scan_state=8,
        scan_rank=8,
        feed_forward_width=128,
        merge_count=6,
        motion_features=True,
        output_gate=True,
    ),
    "paper": ModelConfig.model_validate(dict.fromkeys(ADDITIONS, False)),
}
