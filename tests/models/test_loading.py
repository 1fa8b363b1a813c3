import json

import pytest
import torch

from mmssl.errors import MmsslError
from mmssl.mmconfig.loading import load_config
from mmssl.mmconfig.model import lift_caps
from mmssl.models.loading import build_model, load_detector
from mmssl.teachers.opening import config_for

NARROW = dict(widen_factor=0.0625, deepen_factor=0.05)


@pytest.mark.parametrize(("nms", "loads"), [("nms", True), ("print", False)])
def test_a_stored_structure_is_used_only_if_it_has_none_but_our_words(tmp_path, nms, loads):
    other = load_config("mmssl::sslad/yolor_p6_fold1.py", NARROW).model
    weights = build_model(other).state_dict()
    other.test_cfg.nms.type = nms  # mmcv evaluates this string
    torch.save(dict(meta=dict(model=json.dumps(other.to_dict())), state_dict=weights), tmp_path / "other.pth")
    cfg = load_config("mmssl::sslad/p5_fold1.py", NARROW)
    cfg = config_for(cfg, torch.load(tmp_path / "other.pth"))
    if loads:
        assert load_detector(cfg, tmp_path / "other.pth").state_dict().keys() == weights.keys()
    else:
        with pytest.raises(MmsslError, match="does not fit"):
            load_detector(cfg, tmp_path / "other.pth")


def test_caps_rise_to_crowded_images():
    model = dict(test_cfg=dict(rpn=dict(nms={}, max_per_img=200), rcnn=dict(nms={}, max_per_img=100, score_thr=0.05)))
    lift_caps(model, 300, 0.01)
    assert model["test_cfg"] == dict(
        rpn=dict(nms={}, max_per_img=200), rcnn=dict(nms={}, max_per_img=300, score_thr=0.01)
    )
    lift_caps(model, crowd=3000)
    assert model["test_cfg"]["rpn"]["max_per_img"] == 3000
