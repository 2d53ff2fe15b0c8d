name: CI

on:
  pull_request:
  push:
    branches: [main]  # Fills the cache that pull requests start from.

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  ci:
    runs-on: ubuntu-latest
    env:
      BASE: ${{ github.base_ref && format('origin/{0}', github.base_ref) || 'HEAD' }}
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      # Each run saves its features in a new entry. The weights take gigabytes, so they are saved once.
      - name: Cache the weights
        uses: actions/cache@v6
        with:
          path: ~/.cache/huggingface/hub
          key: weights-${{ hashFiles('scenelab/backbones/registry.py') }}
      # Pull requests from forks can read this cache, so it omits the directories that hold pixels.
      - name: Restore the features
        uses: actions/cache/restore@v6
        with:
          path: |
            ~/.cache/scenelab/features-2
            ~/.cache/scenelab/networks-2
          key: features-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: features-
      - name: Install, with the CPU-only build of torch
        run: |
          make install TORCH=cpu
          echo "$PWD/.venv/bin" >> "$GITHUB_PATH"
      - run: make lint test
      - name: Check that the committed results are current, since they are the next baseline
        run: scenelab compare HEAD HEAD > /dev/null
      - run: dvc repro
      - run: dvc metrics diff "$BASE" --md
      - name: Gate
        run: make gate 2>&1 | tee -a "$GITHUB_STEP_SUMMARY"
      - name: Save the features, even after a failed gate or a timeout
        uses: actions/cache/save@v6
        if: always()
        with:
          path: |
            ~/.cache/scenelab/features-2
            ~/.cache/scenelab/networks-2
          key: features-${{ github.run_id }}-${{ github.run_attempt }}
      # The report embeds the images, and a public repository's artifacts are public.
      - name: Upload the report, in a private repository only
        uses: actions/upload-artifact@v7
        if: always() && github.event.repository.private
        with:
          name: report
          path: results/report.html
          if-no-files-found: ignore

  # `pip install .` takes the newest libraries that pyproject.toml allows, not the pins.
  newest:
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - name: Install, with the CPU-only build of torch
        run: pip install -e '.[dev]'
        env:
          PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
      - run: pytest -n 2 --dist loadfile
