"""Labelled and pseudo-labelled images as one data set."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
import torch
from mmengine.dataset import BaseDataset
from mmengine.registry import TASK_UTILS

from mmssl.datasets.slots import rarity, share_slots
from mmssl.errors import MmsslError
from mmssl.io.annotations import is_yolo_file, read_annotations
from mmssl.io.records import LabeledImage
from mmssl.registry import DATASETS


@DATASETS.register_module()
class PseudoLabelDataset(BaseDataset):
    """One data set over labelled and pseudo-labelled images, so that mosaic and mix-up draw from both.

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
        **kwargs: Any,
    ) -> None:
        if labeled_share is not None and not 0 < labeled_share < 1:
            raise MmsslError(f"labeled_share must lie between 0 and 1, not {labeled_share}.")
        self.pseudo_file, self.pseudo_image_dir = pseudo_file, pseudo_image_dir
        self.labeled_share, self.oversample_rare, self.split = labeled_share, oversample_rare, split
        self.mark_uncertain, self.inject_dataset = mark_uncertain, inject_dataset
        self.batch_shapes_cfg = batch_shapes_cfg
        self._slots = self._labeled = np.zeros(0, np.int64)
        self._labeled_only = torch.zeros((), dtype=torch.bool).share_memory_()  # so that running workers see it
        super().__init__(ann_file=os.fspath(ann_file), data_prefix=data_prefix or {}, **kwargs)

    def load_data_list(self) -> list[dict]:
        folder = None if is_yolo_file(self.ann_file) else self.data_prefix.get("img")
        labeled = read_annotations(self.ann_file, folder, self._metainfo.get("classes"), self.split)
        self._metainfo["classes"] = labeled.classes
        records = [self._record(image, pseudo=False) for image in labeled.images]
        if self.pseudo_file:
            pseudo = read_annotations(self.pseudo_file, self.pseudo_image_dir, labeled.classes)
            records += [self._record(image, pseudo=True) for image in pseudo.images]
        return records

    def _record(self, image: LabeledImage, pseudo: bool) -> dict:
        labels, flags = image.labels, image.ignore
        if self.mark_uncertain:
            labels, flags = labels + flags * len(self._metainfo["classes"]), np.zeros_like(flags)
        instances = [
            dict(bbox=box, bbox_label=label, ignore_flag=int(flag))
            for box, label, flag in zip(image.boxes.tolist(), labels.tolist(), flags.tolist())
        ]
        return dict(
            img_id=image.id,
            img_path=image.path,
            width=image.width,
            height=image.height,
            instances=instances,
            categories=image.labels[~image.ignore].tolist(),
            pseudo=pseudo,
        )

    def filter_data(self) -> list[dict]:
        rules = {} if self.test_mode else self.filter_cfg or {}
        records = [
            record
            for record in self.data_list
            if min(record["width"], record["height"]) >= rules.get("min_size", 0)
            and (record["categories"] or not rules.get("filter_empty_gt"))
        ]
        return TASK_UTILS.build(self.batch_shapes_cfg)(records) if self.batch_shapes_cfg else records

    def full_init(self) -> None:
        if self._fully_initialized:
            return
        super().full_init()
        records = (BaseDataset.get_data_info(self, i) for i in range(super().__len__()))
        facts = [(record["pseudo"], record["categories"]) for record in records]
        pseudo = np.array([is_pseudo for is_pseudo, _ in facts], bool)
        weights = rarity([labels for _, labels in facts], pseudo) if self.oversample_rare else np.ones(len(facts))
        self._slots = share_slots(pseudo, self.labeled_share, weights)
        self._labeled = np.random.default_rng(0).permutation(self._slots[~pseudo[self._slots]])

    def use_labeled_only(self) -> None:
        """From now on every index gives a labelled image, also in mosaics."""
        self._labeled_only.fill_(True)

    def __len__(self) -> int:
        self.full_init()
        return len(self._slots)

    def get_data_info(self, idx: int) -> dict:
        self.full_init()
        index = self._labeled[idx % len(self._labeled)] if self._labeled_only else self._slots[idx]
        return super().get_data_info(int(index))

    def get_cat_ids(self, idx: int) -> list[int]:
        return self.get_data_info(idx)["categories"]

    def prepare_data(self, idx: int) -> Any:
        sample = self.get_data_info(idx)
        if self.inject_dataset and not self.test_mode:
            sample["dataset"] = self
        return self.pipeline(sample)
