"""The seven detectors, as rows of a table."""

from dataclasses import dataclass

from mmyolo.models.utils import make_divisible

from mmssl.errors import MmsslError

Anchors = list[list[tuple[float, float]]]  # per level from stride 8, (width, height) in input pixels


@dataclass(frozen=True)
class Family:
    activation: str
    reorg_stem: bool  # the stem moves each 2x2 patch into channels, so it is at stride 2
    transition: bool  # a bare convolution ends the main path of the backbone's blocks
    head_module: str


@dataclass(frozen=True)
class Variant:
    family: Family
    stem_width: int
    widths: tuple[int, ...]  # per stage; each stage halves the resolution
    depths: tuple[int, ...]
    anchors: Anchors
    two_path_downsampling: bool = False

    @property
    def strides(self) -> list[int]:
        """Of the levels that predict: the last stages, from stride 8."""
        return [8 << level for level in range(len(self.anchors))]

    def level_widths(self, widen_factor: float = 1.0) -> list[int]:
        """Channels per level, both from the backbone to the neck and from the neck to the head."""
        return [make_divisible(width, widen_factor) for width in self.widths[-len(self.anchors) :]]


_YOLOV4 = Family("mmssl.Mish", reorg_stem=False, transition=True, head_module="mmyolo.YOLOv5HeadModule")
_YOLOR = Family("SiLU", reorg_stem=True, transition=False, head_module="mmyolo.YOLOv7HeadModule")

_P5_ANCHORS: Anchors = [
    [(13, 17), (31, 25), (24, 51), (61, 45)],
    [(48, 102), (119, 96), (97, 189), (217, 184)],
    [(171, 384), (324, 451), (616, 618), (800, 800)],
]
_P6_ANCHORS: Anchors = [
    [(13, 17), (31, 25), (24, 51), (61, 45)],
    [(61, 45), (48, 102), (119, 96), (97, 189)],
    [(97, 189), (217, 184), (171, 384), (324, 451)],
    [(324, 451), (545, 357), (616, 618), (1024, 1024)],
]
_P7_ANCHORS: Anchors = [
    [(13, 17), (22, 25), (27, 66), (55, 41)],
    [(57, 88), (112, 69), (69, 177), (136, 138)],
    [(136, 138), (287, 114), (134, 275), (268, 248)],
    [(268, 248), (232, 504), (445, 416), (640, 640)],
    [(812, 393), (477, 808), (1070, 908), (1408, 1408)],
]
_YOLOR_ANCHORS: Anchors = [
    [(19, 27), (44, 40), (38, 94)],
    [(96, 68), (86, 152), (180, 137)],
    [(140, 301), (303, 264), (238, 542)],
    [(436, 615), (739, 380), (925, 792)],
]

VARIANTS = {
    "yolov4_p5": Variant(_YOLOV4, 32, (64, 128, 256, 512, 1024), (1, 3, 15, 15, 7), _P5_ANCHORS),
    "yolov4_p6": Variant(_YOLOV4, 32, (64, 128, 256, 512, 1024, 1024), (1, 3, 15, 15, 7, 7), _P6_ANCHORS),
    "yolov4_p7": Variant(_YOLOV4, 40, (80, 160, 320, 640, 1280, 1280, 1280), (1, 3, 15, 15, 7, 7, 7), _P7_ANCHORS),
    "yolor_p6": Variant(_YOLOR, 64, (128, 256, 384, 512, 640), (3, 7, 7, 3, 3), _YOLOR_ANCHORS),
    "yolor_w6": Variant(_YOLOR, 64, (128, 256, 512, 768, 1024), (3, 7, 7, 3, 3), _YOLOR_ANCHORS),
    "yolor_e6": Variant(_YOLOR, 80, (160, 320, 640, 960, 1280), (3, 7, 7, 3, 3), _YOLOR_ANCHORS, True),
    "yolor_d6": Variant(_YOLOR, 80, (160, 320, 640, 960, 1280), (3, 15, 15, 7, 7), _YOLOR_ANCHORS, True),
}


def find_variant(arch: str) -> Variant:
    if arch not in VARIANTS:
        raise MmsslError(f"The config names the model arch={arch!r}. Choose one of {', '.join(VARIANTS)}.")
    return VARIANTS[arch]
