import pytest
import torch
from mmengine.optim import OptimWrapper
from mmengine.registry import PARAM_SCHEDULERS

from mmssl.mmconfig.loading import read_config
from mmssl.mmconfig.stretch import stretch
from mmssl.training.schedule import Schedule, schedule_of_steps


@pytest.mark.parametrize("steps", [1, 7, 101, 1000, 99_999])
def test_a_round_gets_exactly_its_steps(steps):
    schedule = schedule_of_steps(steps, Schedule(30_000, 100))
    assert (schedule.epochs - 1) * schedule.steps_per_epoch < steps == schedule.steps
    assert schedule.epochs >= min(steps, 10)


def test_hooks_follow_a_shortened_round():
    cfg = read_config("mmyolo::yolov8/yolov8_n_syncbn_fast_8xb16-500e_coco.py")
    stretch(cfg, 10 / 500, 0.02, 100)
    ema, switch = cfg.custom_hooks
    assert (cfg.train_cfg.max_epochs, cfg.default_hooks.param_scheduler.max_epochs, switch.switch_epoch) == (10, 10, 9)
    assert ema.momentum == pytest.approx(0.005)


def test_a_shortened_round_keeps_the_shape_of_the_learning_rate():
    cfg = read_config("mmdet::retinanet/retinanet_r18_fpn_1x_coco.py")
    stretch(cfg, 2 / 12, 120 / 12_000, 60)
    wrapper = OptimWrapper(torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1))
    schedulers = [PARAM_SCHEDULERS.build(dict(part, optimizer=wrapper)) for part in cfg.param_scheduler]
    rates = []
    for _ in range(120):
        rates.append(wrapper.get_lr()["lr"][0])
        wrapper.step()
        for scheduler in schedulers:
            scheduler.step()
    assert [rates[step] for step in (0, 4, 79, 80, 110)] == pytest.approx([0.001, 1, 1, 0.1, 0.01])


def test_a_models_own_steps_are_no_length_of_training():
    cfg = read_config("mmdet::detectors/detectors_cascade-rcnn_r50_1x_coco.py")
    stretch(cfg, 2 / 12, 0.1, 60)
    assert cfg.model.neck.rfp_steps == 2
