PYTHON ?= python3
BASE ?= HEAD
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: run install test lint gate

# A kill at the wrong instant can leave one of DVC's own files empty, and DVC then refuses to start.
run: install
	@for file in .dvc/tmp/rwlock dvc.lock; do test -s $$file || rm -f $$file; done
	.venv/bin/dvc repro

install: .venv/installed

test: install
	.venv/bin/pytest -n 2 --dist loadfile

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

# The demo's test split is too small to prove any but a large fall, so each method has a floor.
gate: install
	@.venv/bin/scenelab compare "$(BASE)" --method sek --min-accuracy 65
	@.venv/bin/scenelab compare "$(BASE)" --method bow --min-accuracy 50

.venv/installed: requirements.txt pyproject.toml
	$(PYTHON) supported.py
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet -r requirements.txt
	.venv/bin/python -m pip install --quiet --no-deps --no-build-isolation -e .
	touch $@
