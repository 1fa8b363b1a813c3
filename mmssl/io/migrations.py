"""Run folders of earlier formats, whose files are upgraded as they are read."""

from typing import Any

from mmssl.io.digest import digest
from mmssl.io.run_records import RunRecord, RunSummary, StageRecord

_DEFAULTS_SINCE_2 = dict(
    num_folds=5,
    foundation=False,
    out_of_fold=False,
    num_rounds=2,
    round_share=1,
    rotate_folds=True,
    labeled_share=0.35,
    adapt_share=False,
    labeled_finish=0.25,
    oversample_rare=True,
    average_rounds=True,
    rpg=dict(sizes=[0.5, 0.71, 1.0, 1.41, 2.0], size_weights=[1, 2, 3, 2, 1], focus=True),
)
_DEFAULTS_OF_1 = dict(
    _DEFAULTS_SINCE_2,
    oversample_rare=False,
    average_rounds=False,
    rpg=dict(sizes=[0.8125, 1.0, 1.1875], size_weights=[1, 2, 1], focus=False),
)


def upgraded(kind: type, content: dict[str, Any]) -> dict[str, Any]:
    version = content["format_version"]
    if version == 1:
        for stage in content.get("stages", ()) if kind is RunSummary else [content]:
            if stage.get("labels"):
                stage["labels"]["focus"] = None
        if "starting weights" in content.get("fingerprint", ()):  # a round or its baseline
            content["fingerprint"] |= {name: digest(False) for name in ("oversample_rare", "average_rounds")}
    if version <= 3 and kind is RunRecord:
        content["defaults"] = _DEFAULTS_OF_1 if content.get("first_format", version) == 1 else _DEFAULTS_SINCE_2
    if version <= 3 and kind is StageRecord:
        content["made_by"] = version
        content["steps"] = content["schedule"][0] if content.get("finished") and content.get("schedule") else None
    return content
