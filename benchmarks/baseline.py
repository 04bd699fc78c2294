"""The challenge organizers' baseline U-Net, written from its description."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDTHS = (64, 128, 256, 512)


def _make_conv_block(in_channels: int, out_channels: int) -> nn.Module:
    convolution = nn.Conv2d(in_channels, out_channels, 3, padding=1)
    return nn.Sequential(convolution, nn.GroupNorm(8, out_channels), nn.ReLU(inplace=True))


def _make_level(in_channels: int, out_channels: int) -> nn.Module:
    return nn.Sequential(
        _make_conv_block(in_channels, out_channels), _make_conv_block(out_channels, out_channels)
    )


class BaselineUNet(nn.Module):
    """Maps ten packed frames, [batch, 40, h, w], to [batch, 4, h, w]. 8 must divide h and w."""

    def __init__(self) -> None:
        super().__init__()
        decoder_widths = list(pairwise(WIDTHS[::-1]))
        self.encoders = nn.ModuleList(_make_level(*pair) for pair in pairwise((40, *WIDTHS)))
        self.upsamplers = nn.ModuleList(
            _make_conv_block(coarse_width, fine_width)
            for coarse_width, fine_width in decoder_widths
        )
        self.decoders = nn.ModuleList(
            _make_level(2 * fine_width, fine_width) for _, fine_width in decoder_widths
        )
        self.output = nn.Conv2d(WIDTHS[0], 4, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for encoder in self.encoders:
            x = encoder(F.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for upsampler, decoder, skip in zip(
            self.upsamplers, self.decoders, skips[-2::-1], strict=True
        ):
            x = decoder(torch.cat([upsampler(F.interpolate(x, scale_factor=2)), skip], 1))
        return self.output(x)
