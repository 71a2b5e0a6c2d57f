name: Paper-scale benchmarks
on:
  workflow_dispatch:
    inputs:
      setting:
        description: A setting's name, or --all
        default: --all
permissions:
  contents: read
jobs:
  benchmark:
    # The store stays in the runner's cache, so a run that times out resumes.
    runs-on: [self-hosted, gpu]
    timeout-minutes: 7000
    steps:
      - uses: actions/checkout@v6
      - run: make test
      - env:
          SETTING: ${{ inputs.setting }}
        run: .venv/bin/mia benchmark "$SETTING" --scale paper --device cuda
      - if: always()
        uses: actions/upload-artifact@v7
        with: {name: runs, path: runs}
