"""Labelled and pseudo-labelled images as one data set."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
import torch
from mmengine import registry
from mmengine.dataset import BaseDataset, Compose

from mmssl.datasets.slots import rarity, share_slots
from mmssl.errors import MmsslError
from mmssl.io.annotations import is_yolo_file, read_annotations
from mmssl.io.records import LabeledImage
from mmssl.registry import DATASETS


def class_prompts(classes: Sequence[str], caption_prompt: dict | None) -> dict[str, Any]:
    """What a record holds for a detector that reads its classes as text."""
    return dict(text=tuple(classes), caption_prompt=caption_prompt, custom_entities=True)


@DATASETS.register_module()
class PseudoLabelDataset(BaseDataset):
    """One data set over labelled and pseudo-labelled images, so that mosaic and mix-up draw from both.

    A soft pseudo-label is in a sample at random, with the square of its odds of being right. On average that gives any
    head a soft target. Without the square, the many unlikely boxes would make the student as unsure as its teachers.

    Args:
        ann_file: The labelled images: COCO JSON, or a YOLO `data.yaml` with `split`.
        pseudo_file: A `pseudo_labels.json`, with its images under `pseudo_image_dir`.
        labeled_share: The share of samples that are labelled; the scarcer side repeats.
            By default each image counts once.
        mark_uncertain: Hand on uncertain and crowd boxes with the label `class + number of classes`,
            which survives stock transforms. `UncertainBoxHook` must then take them out again.
        inject_dataset: Put the data set into each sample, where mosaics look for it.
        batch_shapes_cfg: As in MMYOLO's data sets.
        oversample_rare: Repeat the images that show a rare class.
        parts: For labelled images that come from several data sets: each one's `times` and `filter_cfg`, and its
            `pipeline` where that is not this set's.
        with_outlines: Give each box that has no outline its own rectangle as one.
        return_classes, caption_prompt: As in MMDetection's data sets.
        sampled_by: The config of a data set whose class makes samples from records in a way of its own.
    """

    def __init__(
        self,
        ann_file: str,
        pseudo_file: str | None = None,
        pseudo_image_dir: str | None = None,
        labeled_share: float | None = None,
        mark_uncertain: bool = False,
        inject_dataset: bool = True,
        split: str = "train",
        batch_shapes_cfg: dict | None = None,
        data_prefix: dict | None = None,
        oversample_rare: bool = False,
        parts: Sequence[dict] = (),
        with_outlines: bool = False,
        return_classes: bool = False,
        caption_prompt: dict | None = None,
        sampled_by: dict | None = None,
        **kwargs: Any,
    ) -> None:
        if labeled_share is not None and not 0 < labeled_share < 1:
            raise MmsslError(f"labeled_share must lie between 0 and 1, not {labeled_share}.")
        self.pseudo_file, self.pseudo_image_dir = pseudo_file, pseudo_image_dir
        self.labeled_share, self.oversample_rare, self.split = labeled_share, oversample_rare, split
        self.mark_uncertain, self.inject_dataset = mark_uncertain, inject_dataset
        self.batch_shapes_cfg, self.parts, self.with_outlines = batch_shapes_cfg, parts, with_outlines
        self.return_classes, self.caption_prompt = return_classes, caption_prompt
        self._pipelines = {n: Compose(part["pipeline"]) for n, part in enumerate(parts) if "pipeline" in part}
        self._sampler = registry.DATASETS.build({**sampled_by, "lazy_init": True}) if sampled_by else None
        self._slots = self._labeled = np.zeros(0, np.int64)
        self._labeled_only = torch.zeros((), dtype=torch.bool).share_memory_()  # so that running workers see it
        super().__init__(ann_file=os.fspath(ann_file), data_prefix=data_prefix or {}, **kwargs)

    def load_data_list(self) -> list[dict]:
        folder = None if is_yolo_file(self.ann_file) else self.data_prefix.get("img")
        labeled = read_annotations(self.ann_file, folder, self._metainfo.get("classes"), self.split)
        self._metainfo["classes"] = labeled.classes
        records = [
            self._record(image, pseudo=False) | {"part": part}
            for image in labeled.images
            for part in (image.extras["parts"] if self.parts else [None])
        ]
        if self.pseudo_file:
            pseudo = read_annotations(self.pseudo_file, self.pseudo_image_dir, labeled.classes)
            extras = [image.extras for image in labeled.images]
            common = {key: value for key, value in extras[0].items() if all(own.get(key) == value for own in extras)}
            common.pop("instances", None)
            records += [common | self._record(image, pseudo=True) | {"part": None} for image in pseudo.images]
        return records

    def _record(self, image: LabeledImage, pseudo: bool) -> dict:
        labels, flags, chances = image.labels, image.ignore, image.chances if pseudo else None
        shown = labels[~flags]
        if chances is not None:
            flags, shown = np.zeros_like(flags), shown if len(shown) else labels[np.argsort(chances)[-1:]]
        if self.mark_uncertain:
            labels, flags = labels + flags * len(self._metainfo["classes"]), np.zeros_like(flags)
        instances = [
            dict(bbox=box, bbox_label=label, ignore_flag=int(flag))
            for box, label, flag in zip(image.boxes.tolist(), labels.tolist(), flags.tolist())
        ]
        for instance, extras in zip(instances, image.extras.get("instances", ())):
            instance.update(extras)
        for instance in instances if self.with_outlines else ():
            if not isinstance(instance.get("mask"), list):
                x0, y0, x1, y1 = instance["bbox"]
                instance["mask"] = [[x0, y0, x1, y0, x1, y1, x0, y1]]
        prompts = class_prompts(self._metainfo["classes"], self.caption_prompt) if self.return_classes else {}
        return dict(
            image.extras | prompts,
            img_id=image.id,
            img_path=image.path,
            width=image.width,
            height=image.height,
            instances=instances,
            categories=shown.tolist(),
            chances=chances,
            pseudo=pseudo,
        )

    def filter_data(self) -> list[dict]:
        def passes(record: dict) -> bool:
            rules = (self.filter_cfg if record["part"] is None else self.parts[record["part"]]["filter_cfg"]) or {}
            large = min(record["width"], record["height"]) >= rules.get("min_size", 0)
            return large and bool(record["categories"] or not rules.get("filter_empty_gt"))

        records = self.data_list if self.test_mode else list(filter(passes, self.data_list))
        if not records:
            raise MmsslError(f"No image of {self.ann_file} passes the data set's filter_cfg, {self.filter_cfg}.")
        return registry.TASK_UTILS.build(self.batch_shapes_cfg)(records) if self.batch_shapes_cfg else records

    def full_init(self) -> None:
        if self._fully_initialized:
            return
        super().full_init()
        records = (BaseDataset.get_data_info(self, i) for i in range(super().__len__()))
        is_pseudo, labels, parts = zip(
            *((record["pseudo"], record["categories"], record["part"]) for record in records)
        )
        pseudo = np.array(is_pseudo, bool)
        weights = rarity(labels, pseudo) if self.oversample_rare else np.ones(len(pseudo))
        weights *= [1 if part is None else self.parts[part]["times"] for part in parts]
        self._slots = share_slots(pseudo, self.labeled_share, weights)
        self._labeled = np.random.default_rng(0).permutation(self._slots[~pseudo[self._slots]])
        if self._sampler is not None:  # it finds our records in place of its own
            own = dict(data_list=range(len(self._slots)), serialize_data=False, _fully_initialized=True)
            vars(self._sampler).update(own, get_data_info=self.get_data_info, test_mode=self.test_mode)

    def use_labeled_only(self) -> None:
        """From now on every index gives a labelled image, also in mosaics."""
        self._labeled_only.fill_(True)

    def __len__(self) -> int:
        self.full_init()
        return len(self._slots)

    def get_data_info(self, idx: int) -> dict:
        self.full_init()
        index = self._labeled[idx % len(self._labeled)] if self._labeled_only else self._slots[idx]
        record = super().get_data_info(int(index))
        if (chances := record.pop("chances")) is not None:
            shown = np.random.rand(len(chances)) < chances**2 / (chances**2 + (1 - chances) ** 2)
            record["instances"] = list(compress(record["instances"], shown))
        return record

    def get_cat_ids(self, idx: int) -> list[int]:
        return self.get_data_info(idx)["categories"]

    def prepare_data(self, idx: int) -> Any:
        sample = self.get_data_info(idx)
        pipeline: Any = self._pipelines.get(sample["part"], self.pipeline)
        if self._sampler is not None:
            self._sampler.pipeline = pipeline
            return self._sampler[idx]
        if self.inject_dataset and not self.test_mode:
            sample["dataset"] = self
        return pipeline(sample)
