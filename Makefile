PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint compare soak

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

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ .venv/installed
