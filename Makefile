PYTHON ?= python$(file < .python-version)
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

.PHONY: demo test lint benchmark

demo: $(VENV)/demo.installed
	$(BIN)/pacsai demo

test: $(VENV)/dev.installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# The checkers read the package as the wheel lays it out, with training/ inside it.
lint: $(VENV)/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/source && mkdir -p build/source
	cp -r pacsai pyproject.toml build/source && cp -r training build/source/pacsai
	cd build/source && $(BIN)/mypy --cache-dir ../../.mypy_cache pacsai && $(BIN)/lint-imports --no-cache

benchmark: $(VENV)/benchmark.installed
	$(BIN)/python -m benchmarks.speed

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/demo.installed: EXTRAS = demo
$(VENV)/dev.installed: EXTRAS = train,dev
$(VENV)/benchmark.installed: EXTRAS = train,dev,benchmark
$(VENV)/%.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$(EXTRAS)]"
	touch $@
