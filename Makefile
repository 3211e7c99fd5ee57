PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-kits

demo: .venv/installed
	$(BIN)/voltakit train
	$(BIN)/voltakit export --format onnx
	$(BIN)/voltakit bench

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

# Builds and runs every kit from the wheel. .ci/run lists the programs that this needs.
test-kits: .venv/installed
	$(BIN)/pip install --quiet build playwright
	$(BIN)/pytest tests/slow/check_*.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e ".[dev]"
	touch $@
