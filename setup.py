import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
CONFIG_FOLDERS = sorted(
    {file.parent.relative_to(HERE) for file in (HERE / "configs").rglob("*.py")} | {Path("configs")}
)

setup(
    name="mmssl",
    version=re.search(r'__version__ = "(.+)"', (HERE / "mmssl" / "__init__.py").read_text())[1],
    description="Semi-supervised object detection for MMDetection and MMYOLO",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="GPL-3.0-only",
    python_requires=">=3.10",
    # The configs ship inside the package, where `_base_ = "mmssl::..."` finds them.
    packages=[*find_packages(include=["mmssl*"]), *(".".join(("mmssl", *folder.parts)) for folder in CONFIG_FOLDERS)],
    package_dir={"mmssl": "mmssl", "mmssl.configs": "configs"},
    package_data={"mmssl.report": ["*.html", "*.css", "*.jinja", "templates/*"]},
    entry_points={"console_scripts": ["mmssl = mmssl.cli.main:main"]},
    # Not here: mmcv, torch, OpenCV, and mmengine, which pulls in opencv-python. pip cannot tell a user's
    # own build of these from a missing one, and would overwrite it.
    install_requires=[
        "ensemble-boxes",
        "filelock",
        "huggingface-hub",
        "ijson",
        "jinja2",
        "matplotlib",
        "mmdet>=3.3,<3.4",
        "mmyolo==0.6.0",
        "msgspec",
        "numba",
        "numpy",
        "pandas<3",  # for ensemble-boxes; a newer one would replace NumPy 1
        "pillow",
        "prettytable",
        "pycocotools",
        "pyyaml",
        "safetensors",
        "scipy",
        "setuptools<81",  # mmengine 0.10 needs its pkg_resources to resolve `mmdet::` and `mmyolo::`
    ],
    extras_require={
        "lite": ["mmcv-lite==2.0.1", "mmengine>=0.10.7,<0.11", "torch>=2.0", "torchvision"],
        "dev": ["hypothesis", "mypy", "pytest", "pytest-xdist", "ruff", "tensorboard", "types-PyYAML"],
    },
)
