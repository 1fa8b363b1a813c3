"""Convert the checkpoints that the authors of Scaled-YOLOv4 and YOLOR released. Needs MMYOLO."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mmssl.checkpoints.reading import is_readable, read_checkpoint
from mmssl.checkpoints.unpickling import StandIn
from mmssl.checkpoints.writing import write_checkpoint
from mmssl.errors import MmsslError
from mmssl.io.ownership import foreign_file
from mmssl.models.yolo import CSPBackbone, CSPHead, CSPNeck
from mmssl.models.yolo.upstream_names import head_name, upstream_names
from mmssl.models.yolo.variants import VARIANTS, Anchors

_EXPECTED = (
    "Expected yolov4-p5.pt, -p6.pt or -p7.pt from the yolov4-large branch of WongKinYiu/ScaledYOLOv4, "
    "yolor-p6.pt, -w6.pt, -e6.pt or -d6.pt from the paper branch of WongKinYiu/yolor, or a model trained by that code."
)
_ANCHOR_TOLERANCE = 0.01  # pixels; fp16 holds the authors' whole-pixel anchors exactly
_MAX_NESTING = 16


@dataclass(frozen=True)
class UpstreamModel:
    """The settings under which our config of the name `arch` is the model in a file."""

    arch: str
    num_classes: int
    widen_factor: float
    anchors: Anchors | None  # None if they are the authors' usual ones


def convert_checkpoint(source: str | Path, out: str | Path) -> UpstreamModel:
    """Write the model in `source` to `out` as an fp32 MMEngine checkpoint, and return what was recognised.

    The model is recognised by the names and shapes of all its tensors. No code from the file runs.
    Raises MmsslError, and writes nothing, unless it is one of the seven detectors, at any width.
    """
    if Path(source).resolve() == Path(out).resolve():
        raise MmsslError(f"Converting {source} would overwrite it. Choose another output file.")
    if Path(out).exists() and not (is_readable(Path(out)) and "upstream" in read_checkpoint(out).get("meta", {})):
        raise foreign_file(Path(out), "Name a new file.")
    pickled = read_checkpoint(source).get("model")
    theirs = dict(_tensors(pickled))
    if not theirs:
        raise MmsslError(f"{source} has no weights under the key 'model'. {_EXPECTED}")
    if any(name.startswith("module_list.") for name in theirs):
        raise MmsslError(
            f"{source} is a darknet-style model, like yolor_p6.pt and yolor_w6.pt (with an underscore) from the main "
            f"branch of WongKinYiu/yolor. Those are slightly different networks. {_EXPECTED}"
        )
    model, names = _recognise(source, theirs)
    weights = {ours: theirs[name] for ours, name in names.items()}
    meta: dict[str, Any] = {"upstream": asdict(model)}
    classes = _attributes(pickled).get("names")
    if isinstance(classes, list | tuple) and len(classes) == model.num_classes:
        meta["dataset_meta"] = {"classes": tuple(map(str, classes))}
    state_dict = {name: value.float() if value.is_floating_point() else value for name, value in weights.items()}
    write_checkpoint(out, {"meta": meta, "state_dict": state_dict})
    return model


def _attributes(module: Any) -> dict:
    return module.state if isinstance(module, StandIn) and isinstance(module.state, dict) else {}


def _tensors(node: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Tensor]]:
    """The entries of a state dict, or those that a pickled module's state dict would have."""
    if isinstance(node, Tensor):
        yield ".".join(path), node
    elif len(path) < _MAX_NESTING:
        attributes = _attributes(node)
        for group in (node, *map(attributes.get, ("_parameters", "_buffers", "_modules"))):
            for name, child in group.items() if isinstance(group, dict) else ():
                yield from _tensors(child, (*path, str(name)))


def _recognise(source: str | Path, theirs: dict[str, Tensor]) -> tuple[UpstreamModel, dict[str, str]]:
    """Find the one model that has exactly these tensors. Also returns their key for each of ours."""
    misfits = {}
    for arch, variant in VARIANTS.items():
        if (model := _read_head(arch, theirs)) is None:
            continue
        detector = _skeleton(model)
        names = upstream_names(detector, variant)
        expected = {names[name]: tuple(value.shape) for name, value in detector.state_dict().items()}
        anchor_buffers = {f"{head_name(variant)}.anchors", f"{head_name(variant)}.anchor_grid"}
        found = {name: tuple(value.shape) for name, value in theirs.items() if name not in anchor_buffers}
        if found == expected:
            return model, names
        misfits[arch] = [
            f"{name} is {found.get(name, 'absent')} in the file and {expected.get(name, 'absent')} in the model"
            for name in expected | found
            if found.get(name) != expected.get(name)
        ]
    if not misfits:
        raise MmsslError(f"{source} holds another network: it has the head of none of our models. {_EXPECTED}")
    arch, differences = min(misfits.items(), key=lambda item: len(item[1]))
    raise MmsslError(
        f"{source} is closest to {arch}, but differs in {len(differences)} of its tensors: {differences[0]}. "
        + _EXPECTED
    )


def _read_head(arch: str, theirs: dict[str, Tensor]) -> UpstreamModel | None:
    """The settings that the file's head implies if the model is `arch`, or None if it has no such head."""
    variant = VARIANTS[arch]
    head, levels = head_name(variant), len(variant.strides)
    grid, weight = theirs.get(f"{head}.anchor_grid"), theirs.get(f"{head}.m.{levels - 1}.weight")
    if grid is None or weight is None or weight.ndim != 4 or grid.ndim != 6:
        return None
    per_level = grid.shape[2]
    if grid.shape != (levels, 1, per_level, 1, 1, 2) or not (weight.numel() and 0 < 6 * per_level <= len(weight)):
        return None
    anchors, usual = grid.float().reshape(levels, per_level, 2), torch.tensor(variant.anchors)
    refitted = anchors.shape != usual.shape or not (anchors - usual).abs().max() <= _ANCHOR_TOLERANCE
    rounded = [[(round(width, 2), round(height, 2)) for width, height in level] for level in anchors.tolist()]
    return UpstreamModel(
        arch,
        num_classes=len(weight) // per_level - 5,
        widen_factor=weight.shape[1] / variant.widths[-1],
        anchors=rounded if refitted else None,
    )


def _skeleton(model: UpstreamModel) -> nn.Module:
    """The detector's names and shapes, without its memory."""
    with torch.device("meta"):
        return nn.ModuleDict(
            dict(
                backbone=CSPBackbone(model.arch, model.widen_factor),
                neck=CSPNeck(model.arch, model.widen_factor),
                bbox_head=CSPHead(model.arch, model.num_classes, model.widen_factor, model.anchors),
            )
        )
