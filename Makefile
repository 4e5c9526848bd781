# `make run` and `make test` set up everything they need, system packages and uv included.

TASK ?= Run the command `uname -sr` and tell me what it prints.
VENV := .venv
BIN := $(VENV)/bin
UV := .tools/bin/uv
# The task travels in the environment, so the shell never parses it.
override TASK := $(value TASK)
export TASK
# uv trusts the certificates that the system trusts.
export UV_SYSTEM_CERTS := true

.NOTPARALLEL:
.PHONY: run test test-live lint bench build install proto lock clean run-packages test-packages

run: run-packages $(VENV)/.synced
	@$(BIN)/fuse init --auto
	@$(BIN)/fuse -- "$$TASK"

test: test-packages lint
	$(BIN)/pytest -n auto -q

# One of these needs grpcurl, which Debian lacks: put it on PATH or in .tools/bin.
test-live: test-packages $(VENV)/.synced
	PATH="$(CURDIR)/.tools/bin:$$PATH" $(BIN)/pytest -m live

lint: $(VENV)/.synced
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# `make bench ONLY=overhead` runs one. COMMANDS names a file of real commands for the gate.
bench: test-packages $(VENV)/.synced
	$(BIN)/python -m bench $(if $(COMMANDS),--commands "$(COMMANDS)") $(ONLY)

build: $(UV)
	$(UV) build

install: run-packages $(UV)
	$(UV) tool install --force --reinstall-package fuse-agent --compile-bytecode \
		--python '>=3.11' --constraints requirements.lock '.[local]'

proto: test-packages $(VENV)/.synced
	PATH="$(CURDIR)/$(BIN):$$PATH" proto/generate

lock: $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header \
		--no-annotate --extra local --group dev pyproject.toml --output-file requirements.lock

clean:
	rm -rf $(VENV) .tools dist

run-packages:
	@.ci/system-packages run

test-packages:
	@.ci/system-packages test

$(UV): | run-packages
	python3 -m venv .tools
	.tools/bin/pip install --quiet uv

$(VENV)/.synced: requirements.lock pyproject.toml | $(UV)
	test -x $(BIN)/python || $(UV) venv --quiet --python '>=3.11' $(VENV)
	$(UV) pip sync --python $(BIN)/python --compile-bytecode requirements.lock
	$(UV) pip install --python $(BIN)/python --no-deps --editable .
	touch $@
