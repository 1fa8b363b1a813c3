import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
CONFIG_FOLDERS = sorted(
    {file.parent.relative_to(HERE) for file in (HERE / "configs").rglob("*.py")} | {Path("configs")}
)
# mmengine 0.10 needs the pkg_resources of an older setuptools to resolve `mmdet::` and `mmyolo::`.
DETECTORS = ["mmdet>=3.3,<3.4", "mmyolo==0.6.0", "setuptools<81"]
# Newer releases of these two would replace NumPy 1, on the Pythons that can have it.
PAPER = ["ensemble-boxes", "pandas<3; python_version < '3.13'"]
ONNX = ["ml_dtypes<0.6; python_version < '3.13'", "onnx", "onnxruntime"]
LITE = ["mmcv-lite==2.0.1", "mmengine>=0.10.7,<0.11", "torch>=2.0", "torchvision"]
HUB = ["timm", "transformers>=4.49"]

setup(
    name="mmssl",
    version=re.search(r'__version__ = "(.+)"', (HERE / "mmssl" / "__init__.py").read_text())[1],
    description="Semi-supervised object detection for MMDetection and MMYOLO",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="GPL-3.0-only",
    # Compiled builds of mmcv, beside which mmssl must install, exist only for older Pythons.
    python_requires=">=3.10",
    # The configs ship inside the package, where `_base_ = "mmssl::..."` finds them.
    packages=[*find_packages(include=["mmssl*"]), *(".".join(("mmssl", *folder.parts)) for folder in CONFIG_FOLDERS)],
    package_dir={"mmssl": "mmssl", "mmssl.configs": "configs"},
    package_data={"mmssl.report": ["*.html", "*.css", "*.jinja", "templates/*"]},
    entry_points={"console_scripts": ["mmssl = mmssl.cli.main:main"]},
    # Nothing here may replace a package of a working stack. pip cannot tell a user's own mmcv, torch or OpenCV from a
    # missing one, nor a fork such as onedl-mmdetection, which fills mmdet's folder under another name.
    install_requires=[
        "av",
        "filelock>=3.30",
        "huggingface-hub",
        "ijson",
        "jinja2",
        "matplotlib",
        "msgspec",
        "numba",
        "numpy",
        "pillow",
        "prettytable",
        "pycocotools",
        "pyyaml",
        "rich",
        "safetensors",
        "scipy",
    ],
    extras_require={
        "detectors": DETECTORS,
        "paper": PAPER,
        "onnx": ONNX,
        "lite": [*DETECTORS, *PAPER, *ONNX, *LITE, "timm"],
        "hf": HUB,
        "dev": [
            *HUB,
            *ONNX,
            "hypothesis",
            "import-linter",
            "mypy",
            "pytest",
            "pytest-xdist",
            "ruff",
            "tensorboard",
            "types-PyYAML",
        ],
    },
)
