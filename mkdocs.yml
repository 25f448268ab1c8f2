site_name: napari-unrolled-cs
site_description: Images from compressive measurements, with evidence of how far to trust them
theme:
  name: readthedocs
exclude_docs: "*.py"
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - tables
  - toc: { permalink: true }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            show_source: false
            show_bases: false
            show_root_toc_entry: false
            show_signature_annotations: false
nav:
  - index.md
  - tutorial.md
  - choosing.md
  - Jobs:
      - block-cameras.md
      - snapshots.md
      - mri.md
      - fusion.md
      - restoration.md
      - deconvolution.md
      - microscopy.md
      - plug-and-play.md
      - evidence.md
      - importing.md
      - large-data.md
      - training.md
  - Reference:
      - python.md
      - files.md
      - model-cards.md
      - benchmarks.md
      - api.md
  - development.md
