name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: write
jobs:
  artifacts:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with: {python-version: "3.11", cache: pip}
      - run: .ci/system-packages
      - run: make dist check-dist
      - name: Attach the artifacts to a release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          cd dist
          zip -qr results.zip notebooks tables figures
          gh release create "$GITHUB_REF_NAME" --generate-notes ./*.whl ./*.tar.gz ./*.zip book.pdf versions.txt SHA256SUMS
