site_name: gpca
site_description: Principal component analysis on a GPU or a CPU
strict: true

theme:
  name: readthedocs

nav:
  - Home: index.md
  - Tutorials:
      - Wine: wine.md
      - In a training loop: training.md
      - A real table, with gaps: mammals.md
      - Single cells, from an .h5ad file: single-cells.md
      - Fields, from a netCDF file: fields.md
      - Two features: two-features.md
      - Shrink sentence embeddings: sentence-embeddings.md
      - See what a vision model sees: vision-features.md
      - Compress keys and values: attention-heads.md
  - Guide:
      - Usage: usage.md
      - Missing values: gaps.md
      - Sparse data: sparse.md
      - Whitening: whitening.md
      - Many fits at once: many.md
      - Streams: streams.md
      - Devices: devices.md
      - Interpretation: interpretation.md
      - Plots: plots.md
      - Diagnostics: diagnostics.md
      - Command line: command-line.md
  - Other libraries:
      - PyTorch: pytorch.md
      - Dask: dask.md
      - Dataframes: dataframes.md
      - Columns of vectors: vectors.md
      - scikit-learn: scikit-learn.md
      - Migrating: migrating.md
  - In depth:
      - Solvers: solvers.md
      - Accuracy: accuracy.md
      - Performance: performance.md
      - File format: file-format.md
      - Reference: reference.md
  - Development:
      - Architecture: architecture.md
      - Testing: testing.md
      - Testing the CUDA path: gpu-testing.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            filters: ["!^_", "^__(add|mul)__$"]
            inherited_members: [__add__, __mul__, save, to_bytes, from_bytes]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false
