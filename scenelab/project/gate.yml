name: Metrics gate

on:
  pull_request:
  push:
    branches: [main, master]  # Fills the cache that pull requests start from.

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      # For a cloud remote, add its DVC plug-in (dvc-s3, dvc-gs, ...) to requirements.txt.
      - name: Install, with the CPU-only build of torch
        run: pip install --no-cache-dir -r requirements.txt
        env:
          PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
      - name: Read the backbone's name
        id: backbone
        run: python -c 'import dvc.api; print("name=" + dvc.api.params_show("params.yaml")["extract"]["backbone"])' >> "$GITHUB_OUTPUT"
      # Each run saves its features in a new entry. The weights take gigabytes, so they are saved once.
      - name: Cache the weights
        uses: actions/cache@v6
        with:
          path: ~/.cache/huggingface/hub
          key: weights-${{ steps.backbone.outputs.name }}-${{ hashFiles('requirements.txt') }}
      # Pull requests from forks can read this cache, so it omits the directories that hold pixels.
      - name: Restore the features
        uses: actions/cache/restore@v6
        with:
          path: |
            ~/.cache/scenelab/features-2
            ~/.cache/scenelab/networks-2
          key: features-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: features-
      # Give this step the remote's credentials in `env`, if it needs any.
      - name: Run the pipeline, if the dataset is available
        id: run
        timeout-minutes: 330  # Below the job's limit of 360, which leaves time to save the cache.
        run: |
          dataset=$(python -c 'import dvc.api, os; print(os.path.expanduser(dvc.api.params_show("params.yaml")["dataset"]))')
          if [ -f "$dataset.dvc" ] && ! dvc pull "$dataset.dvc"; then
            echo "::warning::The dataset could not be pulled."
          elif [ -d "$dataset" ]; then
            dvc repro
            echo "head=workspace" >> "$GITHUB_OUTPUT"
            exit 0
          fi
          echo "The dataset is absent, so the gate compares the committed results." >> "$GITHUB_STEP_SUMMARY"
          echo "head=HEAD" >> "$GITHUB_OUTPUT"
      - name: Check that the committed results are current, since they are the next baseline
        if: github.event_name == 'pull_request'
        run: scenelab compare HEAD HEAD > /dev/null
      - name: Compare with the target branch
        if: github.event_name == 'pull_request'
        env:
          BASE: origin/${{ github.base_ref }}
          HEAD: ${{ steps.run.outputs.head }}
        run: scenelab compare "$BASE" "$HEAD" 2>&1 | tee -a "$GITHUB_STEP_SUMMARY"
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
