# Every target does its own set-up, given Python, make and a C++ compiler.

SHELL := bash
.SHELLFLAGS := -o pipefail -ec
PYTHON ?= python3
ENV := .venv
CUDA_ENV := .venv-cuda
BIN := $(ENV)/bin
BOOTSTRAP := build/bootstrap
export PATH := $(PATH):$(abspath $(BIN))

NATIVE := $(shell find csrc -type f)
EMULATOR := $(shell find tests/ops/emulator -name '*.h' -o -name '*.cuh')
DEMO := output/demo

.PHONY: demo demo-imfa demo-imted env test test-slow lint format cuda-check gpu-check

# The models are too small to gain from threads, so they train side by side.
demo: env
	@$(MAKE) --no-print-directory -j2 demo-imfa demo-imted
	$(BIN)/imfa benchmark ops --quick --no-compile
	@echo "The detections are drawn in $(DEMO)/imfa/pictures and $(DEMO)/imted/pictures."

demo-imfa: DRAW := --sampling --threshold 0.4
demo-imfa demo-imted: demo-%: env
	@OMP_NUM_THREADS=1 $(BIN)/python projects/train_net.py --config-file $*_tiny --overwrite \
		train.log_period=250 | while read -r line; do printf '%-5s %s\n' $* "$$line"; done
	@OMP_NUM_THREADS=1 $(BIN)/python projects/predict.py --config-file $*_tiny $(DRAW) \
		train.init_checkpoint=$(DEMO)/$*/model_final.pth \
		--input $(DEMO)/$*/data/images/val_000?.jpg --output $(DEMO)/$*/pictures

env: $(ENV)/.built

$(ENV)/.created: tools/environment.txt tools/create_env.py
	$(PYTHON) -m venv $(BOOTSTRAP)
	$(BOOTSTRAP)/bin/pip install --quiet py-rattler
	$(BOOTSTRAP)/bin/python tools/create_env.py $(ENV)
	$(BIN)/python -m pip install --quiet av ninja onnx onnxruntime onnxscript 'clang-format==23.*'
	@touch $@

$(ENV)/.built: $(ENV)/.created setup.py pyproject.toml $(NATIVE)
	$(BIN)/python -m pip install --quiet --no-build-isolation --no-deps --editable .
	@touch $@

test: env
	$(BIN)/python -m pytest

test-slow: env
	$(BIN)/python -m pytest -m slow

lint: $(ENV)/.created
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	@$(BIN)/clang-format --dry-run --Werror $(NATIVE) $(EMULATOR)

format: $(ENV)/.created
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format
	@$(BIN)/clang-format -i $(NATIVE) $(EMULATOR)

$(CUDA_ENV)/.created:
	$(PYTHON) -m venv $(CUDA_ENV)
	$(CUDA_ENV)/bin/pip install --quiet torch torchvision setuptools ninja pybind11
	@touch $@

# Needs nvcc but no GPU. A register spill on any architecture is an error.
cuda-check: $(CUDA_ENV)/.created
	PATH="$(abspath $(CUDA_ENV))/bin:$$PATH" TORCH_CUDA_ARCH_LIST="7.5;8.0;8.6;8.9;9.0;10.0;12.0" \
		NVCC_APPEND_FLAGS="-Xptxas --warn-on-spills,--warning-as-error" \
		python setup.py --quiet build --force --build-base build/cuda --build-lib build/cuda/lib
	cd build/cuda/lib && $(abspath $(CUDA_ENV))/bin/python -c \
		"from imfa.ops import _cuda; print('loaded, for', _cuda.architectures)"

SANITIZE = PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool $(1) --error-exitcode 1 \
	--kernel-name kns=imfa $(PYTHON) -m pytest -q tests/ops -k "cuda and $(2)"

# On a GPU host, in an environment where imfa is installed with its CUDA kernels. The last three
# steps also need Detectron2.
gpu-check:
	$(PYTHON) -c "import torch, imfa.ops._cuda; torch.cuda.init()"
	$(PYTHON) -m pytest tests/ops -k cuda
	$(call SANITIZE,memcheck,not opcheck and not compiles)
	$(call SANITIZE,synccheck,not opcheck and not compiles)
	$(call SANITIZE,racecheck,(half_precision or bit_for_bit) and (attention or add_norm))
	$(PYTHON) projects/benchmark.py ops --device cuda
	$(PYTHON) -m pytest tests/modeling tests/config -k cuda
	$(PYTHON) projects/benchmark.py models --device cuda --config-file dab_detr_r50_imfa
	$(PYTHON) projects/benchmark.py models --device cuda --config-file imted_faster_rcnn_vit_base
