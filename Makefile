# Each target creates .venv and installs what it needs. In an environment that already has the
# package, such as conda's, pass BIN=$(dirname $(which python)) to use that instead.
PYTHON ?= python3
ifndef BIN
BIN := .venv/bin
FOR_BOOK := .venv/book.installed
FOR_TESTS := .venv/test.installed
endif

.PHONY: book test lint dist check-dist clean
.PRECIOUS: .venv/%.installed

book: $(FOR_BOOK)
	$(BIN)/python -m mia book $(OPTIONS)

test: $(FOR_TESTS)
	$(BIN)/python -m pytest -m "not built"

lint: $(FOR_TESTS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

dist: $(FOR_TESTS)
	$(BIN)/python -m mia book --pdf
	rm -rf dist
	$(BIN)/python -m build --outdir dist
	cp _build/book.pdf _build/html/versions.txt dist/
	cd _build && $(abspath $(BIN))/python -m zipfile -c ../dist/site.zip html
	cp -R _build/exports/downloads dist/notebooks
	cp -R _build/exports/tables dist/tables
	mkdir dist/figures && cp _build/exports/figures/*.pdf dist/figures/
	cd dist && find * -type f | sort | xargs $$(command -v sha256sum || echo shasum -a 256) > ../_build/SHA256SUMS
	mv _build/SHA256SUMS dist/

check-dist: $(FOR_TESTS)
	$(BIN)/python -m pytest -m built -n 2 --dist loadfile

clean:
	rm -rf _build dist

.venv/%.installed: pyproject.toml
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --editable ".[$*,benchmark]"
	touch $@
