PYTHON ?= $(or $(shell command -v python$(file < .python-version)),python3)
VENV ?= .venv
CLASSIC ?= .venv-classic
TOOLS ?= .venv-labelling-tools
BIN = $(VENV)/bin
# Two workers with a thread each finish sooner than one with two. They keep their bytecode for the commands that they start.
PYTEST = PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(1)/bin/python -m pytest -q -n 2 --dist worksteal
# Stock MMYOLO configs need this albumentations, whose own requirements would bring a second OpenCV.
ALBUMENTATIONS = $(1)/bin/python -m pip install -q scikit-image scikit-learn \
	&& $(1)/bin/python -m pip install -q --no-deps albumentations==1.3.1 qudida

.PHONY: install demo test lint test-operators test-classic test-zoo test-labelling-tools bench

install: $(VENV)/.installed

$(VENV)/.installed: setup.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q -e ".[lite]"
	@# mmcv and mmengine ask for opencv-python, which needs a libGL that servers lack.
	$(BIN)/python -m pip uninstall -q -y opencv-python opencv-python-headless
	$(BIN)/python -m pip install -q --no-deps opencv-python-headless
	touch $@

$(VENV)/.developing: $(VENV)/.installed
	$(BIN)/python -m pip install -q -e ".[dev]"
	$(call ALBUMENTATIONS,$(VENV))
	touch $@

demo: install
	$(BIN)/mmssl demo

lint: $(VENV)/.developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# Despite its look, PIP_NO_COMPILE=0 spares pip the bytecode of some 20,000 files, of which the tests import few.
test:
	PIP_NO_COMPILE=0 $(MAKE) -j2 lint $(if $(shell command -v micromamba),test-operators)
	$(call PYTEST,$(VENV)) -m "not thorough"

# torch 2.0, NumPy 1.26 and a compiled mmcv. Needs micromamba.
$(CLASSIC)/.developing: setup.py
	test -d $(CLASSIC) || micromamba create -q -y -p $(abspath $(CLASSIC)) -c conda-forge \
		python=3.11 mmcv=2.0.1 torchvision pip "numpy<2"
	$(CLASSIC)/bin/python -m pip install -q -e ".[detectors,paper,dev]" "numpy<2" "opencv-python-headless<4.12" \
		"transformers<4.50" scikit-image scikit-learn
	$(call ALBUMENTATIONS,$(CLASSIC))
	touch $@

# A stand-in for mmcv's operators would hide their faults.
test-operators: $(CLASSIC)/.developing
	$(call PYTEST,$(CLASSIC)) -n 0 tests/zoo -k "faster_rcnn or dcnv2"

test-classic: $(CLASSIC)/.developing
	$(call PYTEST,$(CLASSIC))

# Every family of detectors, on both stacks.
test-zoo: $(VENV)/.developing $(CLASSIC)/.developing
	MMSSL_ZOO=1 $(call PYTEST,$(CLASSIC)) tests/zoo
	MMSSL_ZOO=1 $(call PYTEST,$(VENV)) tests/zoo

# The libraries behind CVAT and Label Studio, apart from the stack, whose OpenCV and NumPy they would replace.
$(TOOLS)/.installed:
	$(PYTHON) -m venv $(TOOLS)
	$(TOOLS)/bin/python -m pip install -q datumaro label-studio-sdk
	touch $@

test-labelling-tools: $(VENV)/.developing $(TOOLS)/.installed
	MMSSL_LABELLING_TOOLS=$(abspath $(TOOLS)) $(BIN)/python -m pytest -q tests/labelling_tools

bench: $(VENV)/.developing
	$(BIN)/python -m benchmarks $(ARGS)
