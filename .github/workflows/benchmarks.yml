name: Paper-scale benchmarks
on: workflow_dispatch
permissions:
  contents: read
jobs:
  benchmark:
    # The store stays in the runner's cache, so a run that times out resumes.
    runs-on: [self-hosted, gpu]
    timeout-minutes: 7000
    steps:
      - uses: actions/checkout@v6
      - run: python3 -m venv .venv && .venv/bin/pip install --editable ".[benchmark]"
      - run: .venv/bin/mia benchmark --all --scale paper --device cuda
      - run: .venv/bin/mia benchmark cost --device cuda
      - if: always()
        run: mkdir -p runs && .venv/bin/pip list --format=freeze > runs/versions.txt
      - if: always()
        uses: actions/upload-artifact@v7
        with: {name: runs, path: runs}
