site_name: pointops
site_description: Fast, exact point-cloud, LiDAR and optical-flow ops for PyTorch
use_directory_urls: false # So that site/index.html can be read from disk.
exclude_docs: "*.py"

strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - index.md
      - install.md
      - conventions.md
  - Point networks:
      - sampling.md
      - neighbors.md
      - grouping.md
      - reductions.md
      - layers.md
  - Losses and scores:
      - chamfer.md
      - emd.md
      - transport.md
      - metrics.md
  - Detection:
      - voxelization.md
      - sparse-convolution.md
      - voxel-query.md
      - regions.md
      - boxes.md
  - Flow and stereo:
      - correlation.md
  - Existing code and deployment:
      - moving-over.md
      - moving-over-points.md
      - moving-over-losses.md
      - moving-over-detection.md
      - moving-over-spconv.md
      - moving-over-flow.md
      - onnx.md
  - Reference:
      - api.md
      - benchmarks.md
      - architecture.md

theme:
  name: material
  font: false # The pages fetch nothing from other hosts.
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false
            heading_level: 3
            members_order: source
            filters: ["!^_", "^__call__$"]
            merge_init_into_class: true
            separate_signature: true
            show_overloads: false
            show_root_heading: true
            show_source: false
            show_bases: false
            show_labels: false
            show_signature_annotations: true
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
watch: [pointops]
