site_name: gpca
site_description: Principal component analysis on a GPU or a CPU
strict: true

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
extra_css: [style.css]
hooks: [docs/hooks.py]
exclude_docs: "*.py\n__pycache__"

nav:
  - Home: index.md
  - Guide:
      - Usage: usage.md
      - On a GPU: devices.md
      - Inputs: inputs.md
      - Streams and Dask: streams.md
      - PyTorch: pytorch.md
      - Many fits at once: many.md
      - Reading the result: results.md
      - The command: command-line.md
      - scikit-learn, and migrating: scikit-learn.md
      - Accuracy: accuracy.md
      - Performance: performance.md
  - Tutorials:
      - Two features: two-features.md
      - Wine: wine.md
      - In a training loop: training.md
  - Reference:
      - Fit: reference/fit.md
      - Model: reference/model.md
      - Many fits: reference/many.md
      - Tables and diagnostics: reference/results.md
      - Plots: reference/plot.md
      - Other libraries: reference/libraries.md
      - File format: file-format.md
  - Maintainers:
      - Architecture: architecture.md
      - Testing: testing.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            filters: ["!^_", "^__(add|mul)__$"]
            inherited_members: [__add__, __mul__, save, to_bytes, from_bytes]
            line_length: 72
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_overloads: false
            show_root_heading: true
            show_source: false
