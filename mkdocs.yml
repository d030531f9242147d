site_name: oncofed
site_dir: build/site
strict: true
use_directory_urls: false
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: mkdocs
  highlightjs: false # so that no page calls another host
extra_css: [extra.css]
markdown_extensions:
  - pymdownx.superfences
nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - install.md
      - console.md
      - data.md
      - outcomes.md
      - mammograms.md
      - slides.md
      - reading-a-report.md
      - using.md
      - paper.md
      - compare.md
      - own-method.md
      - python.md
      - coordinator.md
      - site.md
  - Explanations:
      - privacy.md
      - methods.md
      - guarantees.md
      - results.md
      - studies.md
      - performance.md
  - Reference:
      - glossary.md
      - settings.md
      - formats.md
      - runs.md
      - messages.md
      - pairs.md
      - changelog.md
  - Contributing:
      - contributing.md
      - architecture.md
