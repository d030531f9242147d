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
  - Researchers:
      - console.md
      - tutorial.md
      - data.md
      - mammograms.md
      - subtypes.md
      - outcomes.md
      - survival.md
      - slides.md
      - encoders.md
      - paper.md
      - using.md
      - compare.md
      - tune.md
      - own-method.md
      - tracking.md
  - Engineers:
      - install.md
      - site.md
      - coordinator.md
      - flower.md
      - privacy.md
  - Clinicians:
      - reading-a-report.md
  - Evidence:
      - results.md
      - studies.md
      - performance.md
  - Reference:
      - pairs.md
      - settings.md
      - runs.md
      - splits.md
      - methods.md
      - guarantees.md
      - promises.md
      - changelog.md
      - architecture.md
      - contributing.md
