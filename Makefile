PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint compare soak explore

run: .venv/installed
	exec $(BIN)/sheetbend serve $(ARGS)

test: .venv/installed-dev
	$(BIN)/pytest -n 3 --dist worksteal $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

compare: .venv/installed
	$(BIN)/python -m benchmarks.compare $(ARGS)

soak: .venv/installed-dev
	$(BIN)/python -m tests.soak.soak $(ARGS)

explore: .venv/installed-dev
	$(BIN)/python -m pip install --quiet --disable-pip-version-check atheris
	$(BIN)/python -m tests.simulation explore $(ARGS)
	$(BIN)/python -m tests.parsers.fuzz $(FUZZ_ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ .venv/installed
