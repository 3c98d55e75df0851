PYTHON ?= python3
BIN := .venv/bin
THREADS ?= 8

.PHONY: demo test test-long test-gpu lint install pins sizes

demo: install
	$(BIN)/raydet demo

test: install
	$(BIN)/pytest -m "not long"

test-long: install
	$(BIN)/pytest -m long

test-gpu: install
	$(BIN)/python -c "import sys, raydet.devices as d; d.pick_gpus() or sys.exit('error: PyTorch can use no GPU.')"
	$(BIN)/pytest tests/test_devices.py tests/ops tests/detectors tests/training -k "cuda or gpu or overfits or stream"
	$(BIN)/python -m benchmarks epoch-yolov8n predict-yolov8n --device cuda --threads $(THREADS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

sizes: install
	$(BIN)/python tools/sizes.py

install: .venv/installed

# Two OpenCV distributions share one folder. The headless one goes in last, because servers have no libGL.
.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) tools/check_machine.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	$(BIN)/pip install --constraint constraints.txt --force-reinstall --no-deps opencv-python-headless
	touch $@

# uv has an environment of its own, so that this works when the pins do not.
pins:
	$(PYTHON) -m venv .venv/uv
	.venv/uv/bin/pip install --quiet "uv~=0.14.0"
	.venv/uv/bin/python tools/pins.py $(UV_OPTIONS)
