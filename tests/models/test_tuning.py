import pytest
import torch
from mmengine.model import BaseModel, revert_sync_batchnorm
from mmengine.registry import init_default_scope
from torch import nn

from mmssl.mmconfig.loading import CONFIGS, read_config
from mmssl.models.loading import build_model
from mmssl.models.tuning import Tuning, fold_batch_norm, half_type, tuned_features
from mmssl.training.optim import build_tuned_wrapper


class Features(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.seen = nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3), None
        nn.init.constant_(self.norm.running_mean, 3)

    def extract_feat(self, images):
        self.seen = self.conv(images)
        return (self.norm(self.seen),)


def count_norms(model):
    return sum(isinstance(module, nn.BatchNorm2d) for module in model.modules())


def test_folding_keeps_the_features_and_leaves_the_joins():
    init_default_scope("mmyolo")
    cfg = read_config(CONFIGS / "_base_/models/yolov4_p5.py").model
    for part in ("backbone", "neck", "bbox_head"):
        cfg[part].widen_factor = 0.0625
    torch.manual_seed(0)
    model, double = build_model(cfg).double(), dict(dtype=torch.float64)
    with torch.no_grad():
        model.extract_feat(torch.rand(2, 3, 64, 64, **double))
        folded = fold_batch_norm(model.eval(), torch.rand(1, 3, 64, 64, **double))
        images = torch.rand(1, 3, 96, 64, **double)
        assert (count_norms(model), count_norms(folded)) == (155, 10)
        for ours, stock in zip(folded.extract_feat(images), model.extract_feat(images)):
            assert torch.allclose(ours, stock, atol=1e-6)


def test_syncbn_is_folded_too():
    model = Features()
    model.norm = nn.SyncBatchNorm(3)
    assert isinstance(fold_batch_norm(revert_sync_batchnorm(model).eval(), torch.rand(1, 3, 4, 4)).norm, nn.Identity)


def test_heads_get_fp32_features():
    model = Features()
    with tuned_features(model, Tuning(True, True, True)):
        assert model.extract_feat(torch.rand(2, 3, 4, 4))[0].dtype == torch.float32
    assert model.seen.dtype == (half_type("cpu") or torch.float32)
    assert model.seen.is_contiguous(memory_format=torch.channels_last) and "extract_feat" not in vars(model)


def test_gradients_are_summed_to_the_nominal_batch():
    weight = nn.Parameter(torch.zeros(1))
    wrapper = build_tuned_wrapper(optimizer=torch.optim.SGD([weight], lr=1), nominal_batch=64, batch_size_per_gpu=16)
    wrapper.initialize_count_status(nn.Identity(), 0, 6)
    values = []
    for _ in range(6):
        wrapper.update_params(weight.sum())
        values.append(weight.item())
    assert values == [0, 0, 0, -4, -4, -6]


def test_mmyolos_ema_follows_channels_last_weights():
    from mmyolo.models import ExpMomentumEMA

    model = nn.Conv2d(2, 2, 3)
    wrapper = build_tuned_wrapper(optimizer=torch.optim.SGD(model.parameters(), lr=1))
    ema = ExpMomentumEMA(model, update_buffers=True)  # in the order of `Runner.train`
    wrapper.initialize_count_status(model, 0, 1)
    wrapper.update_params(model.weight.sum())
    ema.update_parameters(model)
    assert torch.equal(ema.module.weight, model.weight)
    assert model.weight.is_contiguous(memory_format=torch.channels_last)


class IgnoresStrides(nn.Module):
    """Reads its input's memory as if it were contiguous, as mmcv's compiled kernels do."""

    def forward(self, x):
        return x.as_strided(x.shape, torch.empty(x.shape).stride()) * 1


class Small(BaseModel):
    def __init__(self, careless):
        super().__init__()
        torch.manual_seed(0)
        self.backbone = nn.Sequential(
            nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), *[IgnoresStrides()] * (careless == "backbone")
        )
        self.head = nn.Sequential(*[IgnoresStrides()] * (careless == "head"), nn.Conv2d(4, 2, 3))

    def extract_feat(self, images):
        return (self.backbone(images),)

    def loss(self, images, samples):
        return dict(loss=(self.head(self.extract_feat(images)[0]) - samples).square().mean())

    def forward(self, inputs, data_samples, mode):
        return self.loss(inputs, data_samples)


@pytest.mark.parametrize(
    ("careless", "layouts"), [(None, (True, True)), ("head", (True, False)), ("backbone", (False, False))]
)
def test_training_takes_only_the_layouts_that_give_the_stock_steps(careless, layouts):
    from mmengine.optim import OptimWrapper
    from mmyolo.models import ExpMomentumEMA

    batch = dict(inputs=torch.randn(2, 3, 9, 9), data_samples=torch.randn(2, 2, 5, 5))
    averages = []
    for build in (OptimWrapper, build_tuned_wrapper):
        model = Small(careless)
        wrapper = build(optimizer=torch.optim.SGD(model.parameters(), lr=0.5))
        ema = ExpMomentumEMA(model, update_buffers=True)
        for _ in range(3):
            model.train_step(batch, wrapper)
            ema.update_parameters(model)
        averages.append(ema.module.state_dict())
    assert (wrapper.tuning.layout, wrapper.tuning.head_layout) == layouts
    for name, stock in averages[0].items():
        assert torch.allclose(averages[1][name], stock, atol=0.02), name
