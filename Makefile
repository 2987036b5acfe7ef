PYTHON ?= python3
BIN := .venv/bin
# The tests and the benchmarks start many processes, and each would compile all the sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: compiled run test lint compare page-waits soak explore

run: compiled
	exec $(BIN)/sheetbend serve $(ARGS)

test: .venv/installed-dev compiled
	$(BIN)/pytest -n 3 --dist worksteal $(ARGS)
	$(if $(ARGS),,SHEETBEND_PLAIN=1 $(BIN)/pytest -n 3 --dist worksteal -m plain)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

compare: compiled
	$(BIN)/python -m benchmarks.compare $(ARGS)
	$(if $(ARGS),,$(BIN)/python -m benchmarks.pages --publish)

page-waits: compiled
	$(BIN)/python -m benchmarks.pages $(ARGS)

soak: .venv/installed-dev compiled
	$(BIN)/python -m tests.soak $(ARGS)

explore: .venv/installed-dev
	$(BIN)/python -m pip install --quiet --disable-pip-version-check atheris
	$(BIN)/python -m tests.simulation explore $(ARGS)
	$(BIN)/python -m tests.parsers.fuzz $(FUZZ_ARGS)
	$(BIN)/python -m tests.parsers.forms

compiled: .venv/installed
	@$(BIN)/python -m sheetbend.compiled.build

$(BIN)/python:
	@echo "Making a Python environment in .venv" >&2
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	@echo "Installing the dependencies. With the compiling that follows, the first run takes a minute or two" >&2
	SHEETBEND_PLAIN=1 $(BIN)/python -m pip install --disable-pip-version-check --editable . >&2
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ .venv/installed
