PYTHON ?= python3
VENV ?= .venv
PROFILE ?= release
BIN := $(abspath $(VENV))/bin
export VIRTUAL_ENV := $(abspath $(VENV))
export PYO3_PYTHON := $(BIN)/python

.PHONY: build demo test oldest soak lint bench surface docs dist fuzz

$(VENV)/dev: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --upgrade --group dev
	$(BIN)/pip install --quiet --upgrade --no-deps --group stubs
	touch $@

$(VENV)/peers $(VENV)/docs $(VENV)/libsvm $(VENV)/oldest: $(VENV)/dev
	$(BIN)/pip install --quiet --group $(@F)
	touch $@

build: $(VENV)/dev
	$(BIN)/maturin develop --quiet --profile $(PROFILE)

demo: build
	$(BIN)/python examples/demo.py

test: build
	cargo test --quiet
	$(BIN)/pytest -q

# The tests, on the oldest release of each dependency that pyproject.toml allows.
oldest: build $(VENV)/oldest
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python target/oldest
	$(BIN)/uv pip install --quiet --python target/oldest --resolution lowest-direct --all-extras -r pyproject.toml
	$(BIN)/uv pip install --quiet --python target/oldest --group test
	PYTHONPATH=$(abspath python) target/oldest/bin/pytest -q

# Every engine under valgrind, which has no AVX-512, and then 10,000 times over for leaks.
soak: build
	$(BIN)/python tests/robustness/soak.py memcheck
	$(BIN)/python tests/robustness/soak.py leaks

lint: build
	cargo fmt --check
	cargo clippy --quiet --all-targets --features python -- -D warnings
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --mypy-config-file pyproject.toml kernelrs._core

bench: build $(VENV)/peers
	$(if $(DATA),,$(error name the data folder: make bench DATA=folder [ONLY=pattern]))
	$(BIN)/python benches/compare.py $(DATA) $(ONLY)

surface: build $(VENV)/peers $(VENV)/libsvm
	$(BIN)/python benches/surface target/surface.jsonl $(ONLY)

docs: build $(VENV)/docs
	$(BIN)/mkdocs build --quiet

dist: $(VENV)/dev
	$(BIN)/maturin sdist --out dist
	$(BIN)/maturin build --release --out dist

# Needs `cargo install --locked cargo-fuzz`.
fuzz:
	cargo fuzz run --sanitizer none libsvm_text -- -max_total_time=60
