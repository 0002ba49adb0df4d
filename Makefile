PYTHON ?= python3
VENV ?= .venv
# The newest Python that tflite-runtime has a wheel for is 3.11; on a later one this extra adds nothing.
EXTRAS ?= test,tflite-runtime
BIN := $(VENV)/bin

.PHONY: demo test lint

demo: $(VENV)/installed
	$(BIN)/flexdelegate run

test: $(VENV)/installed-test
	$(BIN)/python -m pytest -q -n auto $(TESTS)

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

# tflite-runtime has no wheel for some platforms; the tests then run on ai-edge-litert alone.
$(VENV)/installed-test: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[$(EXTRAS)]' || $(BIN)/python -m pip install -q -e '.[test]'
	touch $@

$(VENV)/installed-lint: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[lint]'
	touch $@
