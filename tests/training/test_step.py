"""What a training step costs, in operations, and that the cheaper step gives the stock results."""

import copy
import math
from types import SimpleNamespace

import pytest
import torch
from mmengine.logging import MessageHub
from mmengine.optim import OptimWrapper
from mmengine.registry import MODELS, init_default_scope
from torch import nn
from waits import count_waits
from yolo_models import NARROW, build_detector, model_config

from mmssl.compat.preprocessing import normalising_in_place
from mmssl.compat.runner import fresh_runner
from mmssl.compat.scalars import reading_scalars_late
from mmssl.errors import MmsslError
from mmssl.mmconfig.loading import load_config, read_config
from mmssl.models import shortcuts
from mmssl.models.loading import build_model
from mmssl.training.averaging import ForeachUpdate
from mmssl.training.hooks import Diverged, DivergenceHook
from mmssl.training.optim import build_tuned_wrapper

HAS_FUSED = torch.__version__ >= "2.4"
OTHER_SHORTCUTS = ["activations out of place", "dense gradients", "frozen layers folded"]


def batch():
    images = torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    return dict(inputs=images, data_samples=dict(bboxes_labels=torch.tensor([[1, 2, 10, 20, 30, 50.0]])))


def thin_road_config():
    model = read_config("mmssl::roads/detector.py").model
    model.backbone.update(base_channels=8, stem_channels=8, init_cfg=None)
    model.neck[0].in_channels = [16, 32]
    return model


def thin_road_model():
    init_default_scope("mmyolo")
    torch.manual_seed(0)
    return build_model(thin_road_config()).train()


def tuned(model, **settings):
    return build_tuned_wrapper(optimizer=torch.optim.SGD(model.parameters(), lr=0.01), **settings)


@pytest.mark.parametrize("model", [thin_road_config, lambda: model_config("yolov4_p5", **NARROW)], ids=["fit", "csp"])
def test_a_step_with_hooks_and_uncertain_boxes_does_not_wait(scenes, tmp_path, model):
    settings = {"data_root": f"{scenes}/", "batch_size": 2, "log_level": "ERROR"}
    cfg = load_config("mmssl::demo/detector.py", settings, work_dir=str(tmp_path))
    cfg.model = model()
    cfg.update(val_cfg=None, val_dataloader=None, val_evaluator=None, param_scheduler=None)
    cfg.train_cfg.max_iters, cfg.default_hooks.checkpoint = 2, None
    cfg.optim_wrapper = dict(type="mmssl.TunedOptimWrapper", optimizer=dict(type="SGD", lr=0.01, momentum=0.9))
    cfg.custom_hooks = [
        dict(type="mmssl.StepEMAHook", ema_type="ExpMomentumEMA", update_buffers=True),
        dict(type="mmssl.UncertainBoxHook", num_classes=6),
        dict(type="mmssl.DivergenceHook", stage="teacher_1"),
        dict(type="mmssl.LeanStepHook"),
    ]
    with fresh_runner(cfg) as runner:
        run_iter, counted = runner.train_loop.run_iter, []

        def counting(_):
            data = batch()
            data["data_samples"]["bboxes_labels"] = torch.tensor([[0, 1, 2, 2, 20, 30], [1, 8, 10, 20, 30, 50.0]])
            if runner.iter == 0:
                return run_iter(data)
            with count_waits() as counts:
                run_iter(data)
            counted.append(counts)

        runner.train_loop.run_iter = counting
        runner.train()
        assert len(runner.message_hub.get_scalar("train/loss").data[0]) == 2
    (counts,) = counted
    assert counts.operations["_foreach_lerp_"] >= 1 and not counts.operations["lerp_"]
    assert counts.total == 0, counts.waits
    assert bool(counts.operations["_fused_sgd_"]) == HAS_FUSED


def test_the_shortcuts_train_as_the_stock_path_does(monkeypatch):
    monkeypatch.setattr("mmssl.models.agreement.half_type", lambda device: None)
    stock, ours = thin_road_model(), thin_road_model()
    wrapper, plain = tuned(ours), OptimWrapper(torch.optim.SGD(stock.parameters(), lr=0.01))
    for frozen_stages in (2, 2, 0):
        for model, optimiser in ((stock, plain), (ours, wrapper)):
            model.backbone.frozen_stages = frozen_stages
            model.requires_grad_().train().train_step(batch(), optimiser)
    assert list(wrapper.shortcuts) == ["loss in fixed shapes", *OTHER_SHORTCUTS]
    torch.testing.assert_close(ours.state_dict(), stock.state_dict(), rtol=0.01, atol=1e-3)
    assert "loss_by_feat" not in vars(ours.bbox_head) and "forward" not in vars(ours.backbone.layer1)


def test_a_shortcut_with_another_loss_is_not_taken(monkeypatch):
    right = shortcuts.yolov5_loss
    monkeypatch.setattr(shortcuts, "yolov5_loss", lambda *args: right(*args) | dict(loss_cls=torch.zeros(1)))
    model = thin_road_model()
    model.train_step(batch(), wrapper := tuned(model))
    assert list(wrapper.shortcuts) == OTHER_SHORTCUTS


def test_the_preprocessor_gives_the_same_pixels():
    preprocessor = thin_road_model().data_preprocessor
    with shortcuts.taking(normalising_in_place(preprocessor)):
        ours = preprocessor(batch(), True)
    assert torch.equal(ours["inputs"], preprocessor(batch(), True)["inputs"])


@pytest.mark.skipif(torch.__version__ < "2.4", reason="older compilers cannot trace these models")
def test_the_network_compiles_as_one_graph():
    graphs = []

    def eager(graph, inputs):
        graphs.append(graph)
        return graph.forward

    model = build_detector("yolov4_p5", **NARROW)
    wrapper = tuned(model, compile=dict(fullgraph=True, backend=eager))
    for _ in range(2):
        model.train_step(batch(), wrapper)
    assert len(graphs) == 1


def test_a_compiler_that_changes_the_loss_is_refused(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda extract: lambda images: [100 * maps for maps in extract(images)])
    model = thin_road_model()
    with pytest.raises(MmsslError, match=r"Remove optim_wrapper\.compile"):
        model.train_step(batch(), tuned(model, compile=True))


@pytest.mark.parametrize(
    "optimiser", [lambda w: torch.optim.AdamW(w, foreach=True), lambda w: torch.optim.SGD(w, 0.1, 0.9, nesterov=True)]
)
def test_fused_steps_go_on_from_a_stock_checkpoint(optimiser):
    def steps(layers, wrapper, used):
        for _ in range(2):
            wrapper.update_params(layers[:used](images).square().mean())

    images, stock = torch.randn(2, 3, 8, 8), nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 2, 3))
    steps(stock, plain := OptimWrapper(optimiser(stock.parameters())), used=1)
    ours = copy.deepcopy(stock)
    wrapper = build_tuned_wrapper(optimizer=optimiser(ours.parameters()))
    wrapper.load_state_dict(copy.deepcopy(plain.state_dict()))
    steps(stock, plain, used=2)
    steps(ours, wrapper, used=2)
    assert bool(wrapper.optimizer.param_groups[0].get("fused")) == HAS_FUSED
    torch.testing.assert_close(ours.state_dict(), stock.state_dict())


@pytest.mark.parametrize(
    "settings",
    [
        dict(type="ExponentialMovingAverage", interval=2, update_buffers=True),
        dict(type="ExponentialMovingAverage"),
        dict(type="mmdet.ExpMomentumEMA", gamma=3, update_buffers=True),
        dict(type="mmyolo.ExpMomentumEMA", gamma=3, update_buffers=True),
    ],
    ids=str,
)
def test_the_foreach_average_is_the_stock_one(settings):
    init_default_scope("mmyolo")
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4))
    stock, ours = (MODELS.build(dict(settings, model=model, momentum=0.3)) for _ in range(2))
    assert ForeachUpdate.suits(ours, model)
    for step in range(6):
        if step in (0, 3):  # as after a resume
            update = ForeachUpdate(ours)
        for tensor in model.state_dict().values():
            tensor.copy_(torch.rand(tensor.shape) * 9)
        stock.update_parameters(model)
        update(model)
    torch.testing.assert_close(ours.state_dict(), stock.state_dict())


def test_scalars_read_late_have_the_same_history():
    hub = MessageHub("late")
    with reading_scalars_late(hub):
        for value in (torch.tensor(1.0), torch.tensor([2.0]), 3.0, torch.tensor(4.0)):
            hub.update_scalar("loss", value)
        assert hub.log_scalars["loss"].current() == 4
        hub.update_scalar("loss", torch.tensor(5.0))
    assert hub.get_scalar("loss").data[0].tolist() == [1, 2, 3, 4, 5] and type(hub) is MessageHub


@pytest.mark.parametrize(
    ("losses", "stop"),
    [
        ([1] * 7 + [math.nan] * 40, 27),
        ([1] + [2000] * 19 + [1] + [math.inf] * 30, 41),
        ([1] * 25 + [math.nan] * 3, 28),
        ([1] * 25 + [math.nan] * 2, None),
    ],
)
def test_divergence_stops_at_the_first_step_that_shows_it(losses, stop):
    hook, stopped = DivergenceHook("teacher_1"), None
    try:
        for step, loss in enumerate(losses):
            runner = SimpleNamespace(iter=step, max_iters=len(losses))
            hook.after_train_iter(runner, step, outputs=dict(loss=torch.tensor(float(loss))))
    except Diverged:
        stopped = step + 1
    assert stopped == stop
