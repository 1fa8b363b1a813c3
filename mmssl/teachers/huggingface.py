"""A detector of the `transformers` library as a teacher, at the size that its own processor chooses."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.device import get_device
from PIL import Image

from mmssl.checkpoints.fetching import HUB, hub_file, hub_name
from mmssl.errors import MmsslError
from mmssl.io.digest import digest, file_digest
from mmssl.io.records import Detections
from mmssl.models.tuning import keep_freed_memory
from mmssl.teachers.base import Frame, Limits, TeacherSpec, View

_FILES = ["*.json", "*.txt", "*.model", "*.safetensors"]  # no pickles, and no code
_OWN_FLOOR = 0.05


def _transformers() -> Any:
    try:
        import transformers
    except ImportError as error:
        raise MmsslError(
            'Hugging Face teachers need an extra. In a clone of mmssl, run: pip install ".[hf]"'
        ) from error
    return transformers


def model_folder(name: str) -> Path | None:
    """The files of a `transformers` model, from the hub or a folder. None if this is a checkpoint of another kind."""
    if not name.startswith(HUB):
        return Path(name) if Path(name, "config.json").is_file() else None
    try:
        settings = json.loads(hub_file(name, "config.json").read_bytes())
    except MmsslError:
        return None
    if "model_type" not in settings:
        return None
    from huggingface_hub import snapshot_download

    repository, revision = hub_name(name)
    try:
        return Path(snapshot_download(repository, revision=revision, allow_patterns=_FILES))
    except Exception as error:  # the client's errors share no base class
        raise MmsslError(f"Cannot download {name}: {error} A local folder can take its place.") from error


def _is_zero_shot(folder: Path) -> bool:
    library = _transformers()
    try:
        kind = type(library.AutoConfig.from_pretrained(folder))
    except (OSError, ValueError) as error:
        raise MmsslError(f"transformers cannot read the model in {folder}: {error}") from error
    if kind in library.MODEL_FOR_OBJECT_DETECTION_MAPPING:
        return False
    if kind in library.MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING:
        return True
    raise MmsslError(f"The model in {folder} is a {kind.__name__.removesuffix('Config')}, which is no object detector.")


def own_classes(folder: Path, classes: Sequence[str], renames: dict[str, str]) -> tuple[str, ...]:
    """Its labels' names. A zero-shot detector's are its prompts: the run's classes, or what is renamed to them."""
    if _is_zero_shot(folder):
        return (*renames, *(name for name in classes if name not in renames.values() and name not in renames))
    names = _transformers().AutoConfig.from_pretrained(folder).id2label
    return tuple(names.get(label, "") for label in range(max(names) + 1))


def folder_digest(folder: Path) -> str:
    return digest([file_digest(file) for pattern in _FILES for file in sorted(folder.glob(pattern))])


class HuggingFaceTeacher:
    resizes = mirrors = False

    def __init__(self, spec: TeacherSpec, limits: Limits) -> None:
        assert spec.checkpoint is not None
        self.folder, self.classes, self.zero_shot = spec.checkpoint, spec.classes, _is_zero_shot(spec.checkpoint)
        self.floor = _OWN_FLOOR if limits.score_floor is None else limits.score_floor
        self.max_boxes = limits.max_boxes or None
        self.digest = digest([folder_digest(self.folder), self.classes, limits])

    def zoom(self, size_wh: tuple[int, int], view: View) -> float:
        return 1.0

    def describe(self) -> str:
        return "as transformers runs it" + ", with the class names as prompts" * self.zero_shot

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        library = _transformers()
        kind = library.AutoModelForZeroShotObjectDetection if self.zero_shot else library.AutoModelForObjectDetection
        try:
            model = kind.from_pretrained(self.folder, use_safetensors=True)
            processor = (library.AutoProcessor if self.zero_shot else library.AutoImageProcessor).from_pretrained(
                self.folder
            )
        except (OSError, ValueError, ImportError) as error:
            raise MmsslError(f"transformers cannot load the model in {self.folder}: {error}") from error
        if get_device() == "cpu":
            keep_freed_memory()
        return model.to(get_device()).eval(), processor

    def predict(self, frames: Sequence[Frame], views: Sequence[View]) -> list[list[Detections]]:
        """One image at a time: a batch would be padded, which changes the answer."""
        return [[self._detect(frame.pixels)] * len(views) for frame in frames]

    @torch.no_grad()
    def _detect(self, pixels: np.ndarray) -> Detections:
        (model, processor), (height, width) = self._loaded, pixels.shape[:2]
        prompts = [[name.replace("_", " ").lower() for name in self.classes]]
        text = dict(text=prompts) if self.zero_shot else {}
        inputs = processor(images=Image.fromarray(pixels[..., ::-1]), return_tensors="pt", **text).to(model.device)
        outputs, options = model(**inputs), dict(threshold=self.floor, target_sizes=[(height, width)])
        if self.zero_shot:
            (result,) = processor.post_process_grounded_object_detection(outputs, **options, text_labels=prompts)
            labels = np.array([prompts[0].index(n) if n in prompts[0] else -1 for n in result["text_labels"]], np.int64)
        else:
            (result,) = processor.post_process_object_detection(outputs, **options)
            labels = result["labels"].cpu().numpy()
        boxes = result["boxes"].float().cpu().numpy().clip(0, np.array([width, height] * 2, np.float32))
        found = Detections(boxes, result["scores"].float().cpu().numpy(), labels)
        found = found[(labels >= 0) & (boxes[:, 2:] > boxes[:, :2]).all(1)]
        return found[np.argsort(-found.scores, kind="stable")[: self.max_boxes]]
