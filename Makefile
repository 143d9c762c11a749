# Each target sets up what it needs in .venv. Only test-system, test-console and test-package need root.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
APT_INSTALL := $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends
SYSTEM_PACKAGES := etcd-server gcc iproute2 libvirt-clients libvirt-daemon libvirt-daemon-driver-qemu libvirt-dev \
	mosquitto mosquitto-clients openssl pkg-config procps prometheus python3-dev qemu-system-x86 systemd

# As the crsd command does for itself, for tests and benchmarks that call the library.
export OPENBLAS_NUM_THREADS ?= 1

.PHONY: demo demo-svg console-png docs test test-system test-console test-faults system-packages console-packages lint bench soak fuzz deb test-package

demo: $(VENV)/.demo
	$(BIN)/crsd demo

demo-svg: $(VENV)/.demo
	$(BIN)/python docs/record_demo.py docs/demo.svg

console-png: $(VENV)/.dev
	$(BIN)/python -m docs.record_console docs/console.png

docs: $(VENV)/.dev
	$(BIN)/python docs/generate.py

test: $(VENV)/.dev
	$(BIN)/pytest -m "not system" -n auto --dist worksteal $(PYTEST_FLAGS)

test-system: $(VENV)/.dev system-packages
	$(BIN)/pip install -q -e ".[libvirt]"
	$(BIN)/pytest -m "system and not console" -n 3 --dist worksteal $(PYTEST_FLAGS)

test-console: $(VENV)/.dev console-packages
	$(BIN)/pytest tests/web/live $(PYTEST_FLAGS)

test-faults:
	CRSD_ALL_FAULTS=1 $(MAKE) test-system PYTEST_FLAGS="tests/system/test_real_faults.py $(PYTEST_FLAGS)"
	CRSD_ALL_FAULTS=1 $(BIN)/pytest tests/setup/test_interruptions.py

deb:
	@dpkg -s python3-venv >/dev/null 2>&1 || { $(SUDO) apt-get update -qq && $(APT_INSTALL) python3-venv; }
	packaging/build-deb

test-package: SYSTEM_PACKAGES += debootstrap python3-venv systemd-container
test-package: $(VENV)/.dev system-packages
	$(BIN)/pip install -q -e ".[libvirt]"
	$(BIN)/pytest -x -v tests/package/check_package.py tests/package/check_setup.py tests/package/check_roll.py $(PYTEST_FLAGS)

console-packages: SYSTEM_PACKAGES := chromium mosquitto
system-packages console-packages:
	@dpkg -s $(SYSTEM_PACKAGES) >/dev/null 2>&1 || { $(SUDO) apt-get update -qq && $(APT_INSTALL) $(SYSTEM_PACKAGES); }

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.dev
	@for name in $(basename $(notdir $(wildcard tests/benchmarks/bench_*.py))); do \
		$(BIN)/python -m tests.benchmarks.$$name || exit; echo; done

soak: $(VENV)/.dev
	$(BIN)/python -m tests.simulator --seeds 10000 $(SOAK_FLAGS)
	$(BIN)/python -m tests.simulator --seeds 10000 --rolls $(SOAK_FLAGS)

fuzz: $(VENV)/.dev $(VENV)/.fuzz
	$(BIN)/python -m tests.fuzz $(FUZZ_FLAGS)

$(BIN)/pip:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "crsd needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo $(VENV)/.dev $(VENV)/.fuzz: $(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[$*]"
	touch $@
