import pytest
import torch
import torch.nn.functional as F

from darkvrai_infer.imaging import resample, resample_opencv


@pytest.mark.parametrize("module", [resample, resample_opencv])
@pytest.mark.parametrize("shape", [(16, 48), (10, 12), (7, 9), (1, 1)])
@pytest.mark.parametrize("factor", [1, 2, 4, 8])
def test_cpu_fast_paths_match_torch(module, shape, factor):
    image = torch.rand(2, 3, *shape, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(
        module.downsample_area(image, factor), F.avg_pool2d(image, factor, ceil_mode=True)
    )
    torch.testing.assert_close(
        module.upsample_bilinear(image, factor),
        F.interpolate(image, scale_factor=factor, mode="bilinear"),
    )
