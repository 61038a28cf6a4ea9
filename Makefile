PYTHON ?= python3
BIN := .venv/bin
STUBS := agent/corewarden/runtime/stubs
PROTOC = $(BIN)/python -m grpc_tools.protoc -Icorewarden/runtime/stubs=proto $(wildcard proto/*.proto)

.PHONY: docs demo test lint stubs check-stubs lock e2e e2e-smoke soak bench

demo: .venv/.run
	@$(BIN)/corewarden demo

test: .venv/.dev
	@$(BIN)/python -m compileall -q agent # or each process that a test starts may compile it anew
	$(BIN)/pytest -q -n auto --dist worksteal

lint: .venv/.dev check-stubs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

e2e: .venv/.dev
	$(BIN)/pytest -v --timeout 1800 tests/e2e

e2e-smoke: .venv/.dev
	$(BIN)/pytest -v --timeout 1800 -m smoke tests/e2e

soak: .venv/.dev
	$(BIN)/python -m bench.soak

bench: .venv/.dev
	@$(BIN)/python -m compileall -q agent # as in the image
	$(BIN)/python -m bench

docs: .venv/.dev
	$(BIN)/python -m tests.docs.tables

stubs: .venv/.dev
	$(PROTOC) --python_out=agent --pyi_out=agent

check-stubs: .venv/.dev
	rm -rf build/stubs && mkdir -p build/stubs
	$(PROTOC) --python_out=build/stubs --pyi_out=build/stubs
	diff -r -x __init__.py -x __pycache__ build/stubs/corewarden/runtime/stubs $(STUBS)

# Needs uv.
lock:
	uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate pyproject.toml -o requirements.txt
	uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate --extra dev \
		-c requirements.txt pyproject.toml -o requirements-dev.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: requirements.txt | $(BIN)/python
	$(BIN)/pip install -q -r requirements.txt -e .
	@touch $@

.venv/.dev: requirements-dev.txt | $(BIN)/python
	$(BIN)/pip install -q -r requirements-dev.txt -e .
	@touch $@ .venv/.run
