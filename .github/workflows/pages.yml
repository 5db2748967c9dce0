# Serves the branch apt on GitHub Pages. apt.yml starts it after each update.
name: pages

on: workflow_dispatch

permissions:
  contents: read
  id-token: write
  pages: write

concurrency: pages

jobs:
  deploy:
    runs-on: ubuntu-latest
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - uses: actions/checkout@v4
        with:
          ref: apt
          persist-credentials: false
      - uses: actions/upload-pages-artifact@v3
        with:
          path: .
      - id: pages
        uses: actions/deploy-pages@v4
