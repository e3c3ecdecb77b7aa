site_name: textkiln
site_description: Small, robust text classifiers from scarce, skewed or federated data.
site_dir: build/site
strict: true
use_directory_urls: false # so that the site also opens from disk
exclude_docs: |
  *.py
  __pycache__
hooks: [docs/hooks.py]
extra_css: [images/site.css]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: examples/*

theme:
  name: material
  font: false # Nothing is fetched from outside.
  features: [content.code.copy, navigation.footer]
extra:
  generator: false

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/defaults.py]
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            docstring_section_style: list
            docstring_options: { warn_unknown_params: false }

nav:
  - index.md
  - install.md
  - tutorial.md
  - Classify texts:
      - labelling.md
      - labelling-together.md
      - answers.md
      - wrong-labels.md
      - training.md
      - predicting.md
      - traffic.md
      - several-labels.md
      - pairs.md
      - unlabelled.md
      - long-texts.md
      - audit.md
      - distillation.md
      - export.md
      - serving.md
      - production.md
      - scikit-learn.md
      - sharing.md
  - Federate:
      - federated.md
      - strategies.md
      - federated-models.md
      - network.md
      - privacy.md
  - Your own training loop:
      - sampler.md
      - adversaries.md
      - frameworks.md
  - Annotate a corpus:
      - annotation.md
      - annotation-formats.md
  - Move from another tool:
      - moving/setfit.md
      - moving/fasttext.md
      - moving/fedavg.md
      - moving/snippets.md
      - moving/stanza.md
  - Reference:
      - reference/commands.md
      - reference/python.md
      - tables.md
      - method.md
      - formats.md
      - changelog.md
      - architecture.md
  - Benchmarks:
      - benchmarks/index.md
      - benchmarks/accuracy.md
      - benchmarks/labelling.md
      - benchmarks/speed.md
      - benchmarks/production.md
      - benchmarks/loops.md
      - benchmarks/federation.md
      - benchmarks/annotation.md
