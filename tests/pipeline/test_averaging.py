import pytest
import torch
from miniature import mmssl, read, write_config

from mmssl.io.digest import file_digest
from mmssl.run import self_training


@pytest.mark.parametrize("mean_is_better", [True, False])
def test_a_round_and_its_baseline_keep_the_better_of_own_and_mean_weights(
    mean_is_better, scenes, tmp_path, monkeypatch
):
    written, export, score = {}, self_training.export_weights, self_training.score

    def watch(sources, folder, *others):
        digest = export(sources, folder, *others)
        written[folder, len(sources)] = written["last"] = len(sources), torch.load(folder / "weights.pth")["state_dict"]
        return digest

    def judge(*arguments):
        return {**score(*arguments), "mAP": 0.5 + 0.1 * ((written["last"][0] == 2) == mean_is_better)}

    monkeypatch.setattr(self_training, "export_weights", watch)
    monkeypatch.setattr(self_training, "score", judge)
    mmssl("train", write_config(tmp_path, scenes, num_teachers=1, baseline=True))

    for run in (tmp_path / "run", tmp_path / "run/baseline"):
        record, kept = read(run, "round_2/stage.json"), torch.load(run / "round_2/weights.pth")["state_dict"]
        assert (record["averaged"], record["scores"]["mAP"]) == (mean_is_better, 0.6)
        assert record["weights"] == file_digest(run / "round_2/weights.pth")
        first, second = (written[run / name, 1][1] for name in ("round_1", "round_2"))
        for name in filter(lambda name: kept[name].is_floating_point(), kept):
            assert torch.equal(kept[name], (first[name] + second[name]) / 2 if mean_is_better else second[name])
        assert not read(run, "round_1/stage.json")["averaged"]
