PYTHON ?= python3
SLICER ?= Slicer
BIN := .venv/bin
READY := .venv/.installed

.PHONY: setup demo test lint test-slicer

setup: $(READY)

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[test]"
	touch $@

demo: $(READY)
	$(BIN)/abdomenct demo

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=AbdomenCT1K:AbdomenCT1KSegment $(BIN)/lint-imports --no-cache

test: lint
	$(BIN)/pytest
