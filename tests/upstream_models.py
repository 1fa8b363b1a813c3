"""A second implementation of the seven detectors, which pickles under their authors' module and child names.

It shares no code with mmssl, so equal outputs after conversion check every tensor's place.
"""

import sys
from types import ModuleType
from unittest import mock

import torch
from torch import nn
from torch.nn.functional import max_pool2d

# Stem width, stage widths, stage depths, levels, and the number of the head's layer.
MODELS = {
    "yolov4_p5": (32, [64, 128, 256, 512, 1024], [1, 3, 15, 15, 7], 3, 31),
    "yolov4_p6": (32, [64, 128, 256, 512, 1024, 1024], [1, 3, 15, 15, 7, 7], 4, 42),
    "yolov4_p7": (40, [80, 160, 320, 640, 1280, 1280, 1280], [1, 3, 15, 15, 7, 7, 7], 5, 53),
    "yolor_p6": (64, [128, 256, 384, 512, 640], [3, 7, 7, 3, 3], 4, 41),
    "yolor_w6": (64, [128, 256, 512, 768, 1024], [3, 7, 7, 3, 3], 4, 41),
    "yolor_e6": (80, [160, 320, 640, 960, 1280], [3, 7, 7, 3, 3], 4, 41),
    "yolor_d6": (80, [160, 320, 640, 960, 1280], [3, 15, 15, 7, 7], 4, 41),
}


def bare(a, b):
    return nn.Conv2d(a, b, 1, bias=False)


class Mish(nn.Mish):
    pass


class Conv(nn.Module):
    def __init__(self, act, a, b, size=1, stride=1):
        super().__init__()
        self.conv = nn.Conv2d(a, b, size, stride, size // 2, bias=False)
        self.bn, self.act = nn.BatchNorm2d(b, eps=0.001), act()

    def forward(self, x):
        return self.act(self.bn(self.conv(x)))


class Bottleneck(nn.Module):
    def __init__(self, act, h, add):
        super().__init__()
        self.cv1, self.cv2, self.add = Conv(act, h, h), Conv(act, h, h, 3), add

    def forward(self, x):
        return self.cv2(self.cv1(x)) + x * self.add


class Joined(nn.Module):
    def __init__(self, act, c):
        super().__init__()
        self.bn, self.act = nn.BatchNorm2d(c, eps=0.001), act()

    def join(self, *paths):
        return self.act(self.bn(torch.cat(paths, 1)))


class BottleneckCSP(Joined):
    def __init__(self, act, c, n, transition):
        super().__init__(act, c)
        h = c // 2
        self.cv1, self.cv2, self.cv4 = Conv(act, c, h), bare(c, h), Conv(act, c, c)
        self.cv3 = bare(h, h) if transition else nn.Identity()
        self.m = nn.Sequential(*(Bottleneck(act, h, True) for _ in range(n)))

    def forward(self, x):
        return self.cv4(self.join(self.cv3(self.m(self.cv1(x))), self.cv2(x)))


class BottleneckCSP2(Joined):
    def __init__(self, act, w):
        super().__init__(act, 2 * w)
        self.cv1, self.cv2, self.cv3 = Conv(act, 2 * w, w), bare(w, w), Conv(act, 2 * w, w)
        self.m = nn.Sequential(*(Bottleneck(act, w, False) for _ in range(3)))

    def forward(self, x):
        x = self.cv1(x)
        return self.cv3(self.join(self.m(x), self.cv2(x)))


class SPPCSP(Joined):
    def __init__(self, act, w):
        super().__init__(act, 2 * w)
        self.cv1, self.cv2, self.cv3, self.cv4 = (
            Conv(act, 2 * w, w),
            bare(2 * w, w),
            Conv(act, w, w, 3),
            Conv(act, w, w),
        )
        self.cv5, self.cv6, self.cv7 = Conv(act, 4 * w, w), Conv(act, w, w, 3), Conv(act, 2 * w, w)

    def forward(self, x):
        y = self.cv4(self.cv3(self.cv1(x)))
        y = torch.cat([max_pool2d(y, size, 1, size // 2) for size in (1, 5, 9, 13)], 1)
        return self.cv7(self.join(self.cv6(self.cv5(y)), self.cv2(x)))


class DownC(nn.Module):
    def __init__(self, act, a, b):
        super().__init__()
        self.cv1, self.cv2, self.cv3 = Conv(act, a, a), Conv(act, a, b // 2, 3, 2), Conv(act, a, b // 2)

    def forward(self, x):
        return torch.cat([self.cv2(self.cv1(x)), self.cv3(max_pool2d(x, 2))], 1)


class ReOrg(nn.Module):
    def forward(self, x):
        return torch.cat([x[:, :, row::2, column::2] for column in (0, 1) for row in (0, 1)], 1)


class Concat(nn.Module):
    def forward(self, *maps):
        return torch.cat(maps, 1)


class Implicit(nn.Module):
    def __init__(self, c, mean):
        super().__init__()
        self.implicit = nn.Parameter(mean + 0.2 * torch.randn(1, c, 1, 1))


class Detect(nn.Module):
    def __init__(self, widths, anchors, classes, implicit):
        super().__init__()
        levels, per_level, _ = anchors.shape
        self.register_buffer("anchors", anchors / (8 * 2 ** torch.arange(levels)).view(-1, 1, 1))
        self.register_buffer("anchor_grid", anchors.view(levels, 1, per_level, 1, 1, 2))
        self.m = nn.ModuleList(nn.Conv2d(width, per_level * (5 + classes), 1) for width in widths)
        if implicit:
            self.ia = nn.ModuleList(Implicit(conv.in_channels, 0) for conv in self.m)
            self.im = nn.ModuleList(Implicit(conv.out_channels, 1) for conv in self.m)

    def forward(self, *maps):
        if hasattr(self, "ia"):
            return [conv(x + a.implicit) * m.implicit for x, conv, a, m in zip(maps, self.m, self.ia, self.im)]
        return [conv(x) for x, conv in zip(maps, self.m)]


class Model(nn.Module):
    """A flat list of layers, each of which names the layers that it reads."""

    def __init__(self, arch, divisor, anchors, names):
        super().__init__()
        self.model, self.names = nn.Sequential(), names
        stem, widths, depths, levels, head_number = MODELS[arch]
        yolor = arch.startswith("yolor")
        act = nn.SiLU if yolor else Mish
        widths = [width // divisor for width in (stem, *widths)]

        def down(a, b):
            return DownC(act, a, b) if arch in ("yolor_e6", "yolor_d6") else Conv(act, a, b, 3, 2)

        if yolor:
            self.add(ReOrg())
        self.add(Conv(act, 12 if yolor else 3, widths[0], 3))
        stages = []
        for a, b, depth in zip(widths, widths[1:], depths):
            self.add(down(a, b))
            stages.append(self.add(BottleneckCSP(act, b, depth, not yolor)))
        stages, w = stages[-levels:], [width // 2 for width in widths[-levels:]]
        top_down = {levels - 1: self.add(SPPCSP(act, w[-1]))}
        for i in reversed(range(levels - 1)):
            self.add(Conv(act, w[i + 1], w[i]))
            upsampled = self.add(nn.Upsample(scale_factor=2))
            self.add(Concat(), self.add(Conv(act, 2 * w[i], w[i]), stages[i]), upsampled)
            top_down[i] = self.add(BottleneckCSP2(act, w[i]))
        outputs = [self.add(Conv(act, w[0], 2 * w[0], 3))]
        for i in range(1, levels):
            self.add(Concat(), self.add(down(w[i - 1], w[i]), -2), top_down[i])
            self.add(BottleneckCSP2(act, w[i]))
            outputs.append(self.add(Conv(act, w[i], 2 * w[i], 3)))
        head = Detect(widths[-levels:], torch.tensor(anchors).float(), len(names), yolor)
        assert self.add(head, *outputs) == head_number

    def add(self, layer, *sources):
        layer.f = sources or (-1,)
        self.model.append(layer)
        return len(self.model) - 1

    def forward(self, x):
        results = []
        for layer in self.model:
            results.append(layer(*(results[source] for source in layer.f)) if results else layer(x))
        return results[-1]


_HOMES = {
    "models.yolo": [Model, Detect],
    "models.common": [Conv, Bottleneck, BottleneckCSP, BottleneckCSP2, SPPCSP, DownC, ReOrg, Concat, Implicit],
    "mc.mish_cuda": [Mish],
}


def save(path, model, zipped=True, **entries):
    """Pickle the whole module. The modules that the file names exist only while it is written."""
    modules = {name: ModuleType(name) for name in ("models", "mc", *_HOMES)}
    for home, classes in _HOMES.items():
        for cls in classes:
            cls.__module__ = home
            setattr(modules[home], cls.__name__, cls)
    with mock.patch.dict(sys.modules, modules):
        torch.save(dict(epoch=-1, model=model, optimizer=None, **entries), path, _use_new_zipfile_serialization=zipped)
