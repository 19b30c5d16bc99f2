# Each target sets up what it needs; only Python 3.11+ and Rust must be installed.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export VIRTUAL_ENV := $(CURDIR)/.venv
export PYO3_PYTHON := $(BIN)/python
SOURCES := Cargo.toml Cargo.lock pyproject.toml $(shell find rust -type f)

.PHONY: run test test-python test-rust lint bench wheel test-wheel docs

run: .venv/built
	$(BIN)/python examples/figure3.py

test: test-python test-rust

test-python: .venv/built .venv/group-test
	$(BIN)/pytest -q --numprocesses 2

test-rust:
	cargo test --locked --package popem-core

lint: .venv/built .venv/group-lint .venv/group-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest popem._core

# One thread for every library, on the BLAS kernels that suit the machine.
bench: .venv/built .venv/group-bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 \
		$(BIN)/pytest benches -q --benchmark-quiet $(ARGS)

# On Linux, Zig links against an old glibc, so that the wheel runs on any distribution.
PORTABLE ?= $(if $(filter Linux,$(shell uname)),--zig --compatibility manylinux2014 --target-dir target/wheel)
wheel: .venv/group-wheel
	rm -rf dist
	$(BIN)/maturin sdist --out dist
	PATH="$(BIN):$$PATH" maturin build --release --locked --out dist $(PORTABLE)

docs: .venv/built .venv/group-test
	$(BIN)/python docs/reference.py > docs/api.md

test-wheel: wheel
	bash .ci/test-wheel

.venv/bin/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/group-%: pyproject.toml | .venv/bin/uv
	$(BIN)/uv pip install --quiet --group $*
	touch $@

.venv/built: $(SOURCES) .venv/group-run
	PATH="$(BIN):$$PATH" maturin develop --release --locked --uv --quiet
	touch $@

.PRECIOUS: .venv/group-%
