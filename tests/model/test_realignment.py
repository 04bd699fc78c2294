import numpy as np
import pytest
import torch
from footage import add_noise, compute_psnr, make_panning_clip
from frames import make_window

from darkvrai_infer import Conditions, load_model
from darkvrai_infer.imaging.bayer import pack_bayer
from darkvrai_infer.restore.algorithm import restore_planes
from darkvrai_infer.training.examples import crop_examples
from darkvrai_infer.training.recipe import Recipe

pytestmark = pytest.mark.usefixtures("disable_gradients")


@pytest.fixture
def disable_gradients():
    with torch.no_grad():
        yield


def test_realignment_corrects_common_flow_error(model):
    clean = make_panning_clip(10, (128, 192), (1.3, -0.6))
    window, ground_truth = (
        make_window(add_noise(clean)),
        pack_bayer(torch.from_numpy(clean[-1])).numpy(),
    )
    error = torch.tensor([0.15, -0.1])[:, None, None]
    biased_window = window._replace(flows=window.flows + error)
    ablated_model = load_model(device="cpu")
    ablated_model.weights.network.realignment = None
    scores = [
        compute_psnr(restore_planes(m, biased_window, Conditions())[0], ground_truth)
        for m in (model, ablated_model)
    ]
    assert scores[0] > scores[1] + 1


@pytest.mark.parametrize("transform", [(True, False), (False, True), (True, True)])
def test_a_mirrored_example_has_the_flow_of_the_mirrored_clip(transform):
    video = torch.from_numpy(add_noise(make_panning_clip(4, (128, 128), (3.3, -1.4))))
    transformed = video.mT if transform[0] else video
    expected = make_window(
        transformed.flip(-1, -2) if transform[1] else transformed
    ).read_full_frame()[2]
    frames, valid, flows = (x[None] for x in make_window(video).read_full_frame())
    example = dict.fromkeys(("target", "weight", "labels", "noise"), frames[:, -1])
    example |= {"frames": frames, "valid": valid, "flows": flows}
    flow = crop_examples(example, np.zeros(1), 0.9 * np.array([[0, 0, *transform]]), Recipe())[
        "flows"
    ][0]
    assert (flow - expected)[-4:-1].mean(0).abs().median() < 0.01


def test_extreme_edges_flat_fields_and_large_flows_give_finite_output(model):
    y, x = torch.meshgrid(torch.arange(64), torch.arange(64), indexing="ij")
    image = torch.stack([(x > y) * 1e5, (x > 30) * 1e5, x * 0.0])[:, None].expand(3, 4, 64, 64)
    flow = 1000 * torch.randn(3, 2, 16, 16, generator=torch.Generator().manual_seed(0))
    realigned = model.weights.network.realignment(image, image + 1, flow, image[:, :1] * 0)
    assert realigned.isfinite().all() and not realigned[2].any()
