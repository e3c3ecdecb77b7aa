import pytest
import torch
from torch import nn
from torch.testing import assert_close

from textkiln.federated import image_model, simulate
from textkiln.federated.tasks.modules import quick_layers


def weights(model, shape, batched, **options):
    rng = torch.Generator().manual_seed(0)
    site = torch.rand(13, *shape, generator=rng), torch.randint(3, (13,), generator=rng)
    result = simulate(model, [site], rounds=1, workers=1, batched=batched, **options)
    return result.model.state_dict()


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 22, 27), (1, 8, 4)])
def test_the_cnn_takes_the_same_steps(shape):
    model = image_model("cnn", shape, 3)
    quick, plain = (weights(model, shape, batched) for batched in (True, False))
    assert_close(quick, plain, atol=2e-5, rtol=0)
    assert all((quick[name] - own).abs().max() > 1e-4 for name, own in model.state_dict().items())


@pytest.mark.parametrize(("kernel", "width"), [((5, 5), 14), ((3, 7), 9), ((1, 5), 1), ((5, 9), 3)])
def test_a_convolution_by_fourier_and_its_gradients_are_torchs(kernel, width):
    layer = nn.Conv2d(3, 4, kernel, padding=tuple(size // 2 for size in kernel))
    images = torch.randn(2, 3, 6, width, requires_grad=True)
    found, wanted = (
        (own, *torch.autograd.grad(own.sin().sum(), [images, *layer.parameters()]))
        for own in (quick_layers._convolve(layer, images), layer(images))
    )
    assert_close(found, wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize("options", [{"momentum": 0.5}, {"strategy": "fedprox", "mu": 5}, {}])
def test_what_needs_whole_gradients_keeps_them(options):
    wide = nn.Linear(500, 500)
    second = nn.Linear(500, 500) if options else wide
    model = nn.Sequential(wide, nn.Tanh(), second, nn.Linear(500, 3))
    quick, plain = (weights(model, (500,), batched, **options) for batched in (True, False))
    assert_close(quick, plain, atol=0, rtol=0)
