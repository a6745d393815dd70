PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test test-slow lint docs lowest

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[dev]'
	$(BIN)/python -m pip install --no-deps ultralytics
	touch $@

demo: install
	$(BIN)/ntlguard demo --force

test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=2 --dist=loadgroup -m 'not slow'

test-slow: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=2 --dist=loadgroup -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python benchmarks/pages.py

# The tests, with every dependency at its declared lower bound.
lowest: install
	$(BIN)/python -m pip install uv
	$(BIN)/uv venv --clear --python $(BIN)/python .venv/lowest
	$(BIN)/uv pip install --python .venv/lowest --resolution lowest-direct --editable '.[coreml,gguf,keras,onnx,tflite,transformers]'
	$(BIN)/uv pip install --python .venv/lowest --editable '.[dev]'
	$(BIN)/uv pip install --python .venv/lowest --no-deps ultralytics
	OMP_NUM_THREADS=1 .venv/lowest/bin/python -m pytest --numprocesses=2 --dist=loadgroup
