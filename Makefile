# A short front for pip and CMake. `make PYTHON=/path/to/python` reuses that interpreter's PyTorch.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
SOURCES := $(shell find src include python web -name __pycache__ -prune -o -print) CMakeLists.txt pyproject.toml

.PHONY: all demo test test-c test-python test-cuda lint fuzz bench clean
all: .venv/installed .venv/torch

# All that `lint` and `test` install. With -j, installing and compiling overlap.
.PHONY: setup
setup: all .venv/ready-examples .venv/ready-lint

.venv/ready: requirements/build.txt
	scripts/make-venv "$(PYTHON)" $(if $(filter command,$(origin PYTHON)),--reuse)
	touch $@

# The import leaves PyTorch's bytecode behind, which parallel tests would each compile.
.venv/torch: | .venv/ready
	python -c 'import importlib.util as u; exit(not u.find_spec("torch"))' || \
	    scripts/pip-install --pip torch==2.13.0
	python -c 'import torch._dynamo'
	touch $@

# After PyTorch, or a package that needs it would bring the newest.
.venv/ready-%: requirements/%.txt .venv/ready | .venv/torch
	scripts/pip-install -r $<
	touch $@

.venv/ready-wheel: requirements/wheel.txt .venv/ready
	scripts/pip-install -r $<
	touch $@

.venv/installed: .venv/ready $(SOURCES)
	scripts/pip-install --pip --no-build-isolation -Cbuild-dir=build/wheel .
	touch $@

demo: all
	rm -rf build/demo
	memscope run -q -o build/demo python examples/leaky_training.py
	memscope leaks build/demo

test: test-c test-python

# Line numbers are all that a sanitizer's report needs. For a debugger, use `-O0 -g`.
C_TEST_FLAGS ?= -Og -g1
test-c: all
	scripts/need-header cmocka.h libcmocka-dev
	cmake -S . -B build/checks -G Ninja -DCMAKE_C_FLAGS="$(C_TEST_FLAGS)" -DMEMSCOPE_CHECKS=ON
	cmake --build build/checks --target c_tests
	ctest --test-dir build/checks --output-on-failure -j2

test-python: all .venv/ready-examples
	python -m pytest -q -n 2 $(PYTEST_OPTIONS)

# The Python tests that the changes since SINCE affect.
SINCE ?= HEAD
.PHONY: test-changed test-gates
test-changed: all .venv/ready-examples
	memscope-test --since "$(SINCE)"

# The gates on a real training job, and the plugin and the runner on a real library's tests.
test-gates: all .venv/ready-examples
	python -m pytest -q -s tests/gates/suite.py

# PyTorch's real CUDA allocator, with or without a GPU. MEMSCOPE_CUDA_ENV says where it is installed.
test-cuda:
	PYTHON="$(PYTHON)" scripts/test-cuda

# Real torchrun and Ray on two hosts, made of namespaces. It needs root and iproute2.
.PHONY: test-cluster
test-cluster: all .venv/ready-cluster
	python -m pytest -q tests/cluster/suite.py

# 200 attachments on each CPython that it finds. MEMSCOPE_TEST_PYTHONS names more.
.PHONY: test-attach
test-attach: all
	python -m pytest -q -s tests/attach/suite.py

.PHONY: test-npu
test-npu: all
	scripts/test-npu

# These three fetch from conda-forge, with micromamba, into MEMSCOPE_ENVS: see docs/installing.md.
.PHONY: wheel test-install test-matrix
wheel: .venv/ready-wheel
	scripts/build-wheel

test-install: all wheel
	python -m pytest -q tests/install/suite.py

test-matrix:
	scripts/test-matrix $(CELLS)

lint: all .venv/ready-examples .venv/ready-lint
	scripts/lint

# FUZZ_SECONDS for each target. Needs clang and its runtime (Debian: clang libclang-rt-dev).
FUZZ_SECONDS ?= 60
fuzz: all
	CC=clang cmake -S . -B build/fuzz -G Ninja -DCMAKE_C_FLAGS="-O2 -g1" -DMEMSCOPE_FUZZ=ON
	cmake --build build/fuzz
	scripts/fuzz build/fuzz $(FUZZ_SECONDS)
	MEMSCOPE_FUZZ_EXAMPLES=$$(($(FUZZ_SECONDS) * 100)) python -m pytest -q tests/gates/test_runner_choice.py

# All of them run, and it fails if any has missed a target.
BENCHES ?= run recording reading scaling footprint holders watch importing page compare fit following
bench: all .venv/ready-bench .venv/ready-examples
	@status=0; for name in $(BENCHES); do \
	    echo "== bench/$$name.py"; python bench/$$name.py || status=1; \
	done; exit $$status

clean:
	rm -rf build .venv/installed
