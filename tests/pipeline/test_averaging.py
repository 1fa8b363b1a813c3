from dataclasses import replace

import pytest
import torch
from miniature import mmssl, read
from msgspec.structs import replace as replace_fields
from shapes import write_learner

from mmssl.io.digest import file_digest
from mmssl.run import weights


@pytest.mark.parametrize("mean_is_better", [True, False])
def test_a_round_keeps_the_better_of_own_and_mean_weights(mean_is_better, learnt, monkeypatch):
    written, export, score = [], weights.export_weights, weights.score

    def watch(spec, sources, file):
        export(spec, sources, file)
        written.append((len(sources), torch.load(file)["state_dict"]))
        return replace(spec, checkpoint=file)

    def judge(*arguments):
        return replace_fields(score(*arguments), mAP=0.5 + 0.1 * ((written[-1][0] == 2) == mean_is_better))

    monkeypatch.setattr(weights, "export_weights", watch)
    monkeypatch.setattr(weights, "score", judge)
    mmssl("train", write_learner(learnt, learnt / "data", num_rounds=2))

    run = learnt / "run"
    record, second = read(run, "round_2/stage.json"), written[0][1]
    first, kept = (torch.load(run / name / "weights.pth")["state_dict"] for name in ("round_1", "round_2"))
    assert (record["averaged"], record["scores"]["mAP"]) == (mean_is_better, 0.6)
    assert record["weights"] == file_digest(run / "round_2/weights.pth")
    for name in filter(lambda name: kept[name].is_floating_point(), kept):
        assert torch.equal(kept[name], (first[name] + second[name]) / 2 if mean_is_better else second[name])
    assert not read(run, "round_1/stage.json")["averaged"]
