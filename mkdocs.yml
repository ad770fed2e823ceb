# `mkdocs serve` shows the manual. scripts/manual/hooks.py adds the pages that are not in docs/.
site_name: fheformer
site_description: Transformer inference on encrypted text
site_dir: build/site
use_directory_urls: false
hooks: [scripts/manual/hooks.py]
validation: {omitted_files: warn, anchors: warn, unrecognized_links: warn}

theme:
  name: material
  font: false  # which would have each reader's browser call another site
  features: [navigation.sections, navigation.tabs, content.code.copy]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
extra_css: [manual.css]

markdown_extensions: [pymdownx.highlight, pymdownx.superfences, tables, {toc: {permalink: true}}]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: {warn_missing_types: false}
            docstring_section_style: list
            heading_level: 3
            inherited_members: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - index.md
      - tutorial.md
      - troubleshooting.md
  - Guides:
      - Convert:
          - models.md
          - accuracy.md
          - distillation.md
      - Use:
          - your-data.md
          - scoring.md
          - glue.md
          - generation.md
          - search.md
      - Serve:
          - deployment.md
          - operating.md
          - batches.md
          - gpu.md
          - cluster.md
      - Compute exactly:
          - tables.md
          - tfhe.md
  - Notebooks:
      - notebooks/first_answer.md
      - notebooks/own_data.md
      - notebooks/private_search.md
      - notebooks/client_and_server.md
      - notebooks/inside_a_conversion.md
      - notebooks/own_softmax.md
      - notebooks/distillation_and_glue.md
      - notebooks/tables_and_decisions.md
  - Reference:
      - commands.md
      - command-line.md
      - api.md
      - python.md
      - input-files.md
      - http.md
      - formats.md
      - performance.md
      - CHANGELOG.md
  - Explanations:
      - how-it-works.md
      - glossary.md
      - SECURITY.md
      - architecture.md
      - papers.md
      - CONTRIBUTING.md
