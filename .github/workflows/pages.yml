name: Site
on:
  push:
    branches: [main]
permissions:
  contents: read
concurrency: pages
jobs:
  publish:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with: {python-version: "3.11", cache: pip}
      - run: make book OPTIONS="-p records.download true"
      - uses: actions/upload-pages-artifact@v5
        with: {path: _build/html}
      - id: deploy
        uses: actions/deploy-pages@v5
