site_name: tfppo
site_description: PPO for TensorFlow 2 and Keras 3, with exact microbatching
site_dir: build/site
strict: true
use_directory_urls: false # So that the pages also open as files.
validation:
  anchors: warn
  omitted_files: warn

theme:
  name: readthedocs
  highlightjs: false # It would be fetched from another site.

markdown_extensions:
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
            members_order: source
            filters: ["!^_"]

nav:
  - index.md
  - tutorial.md
  - Training:
      - runs.md
      - environments.md
      - simulators.md
      - policies.md
      - scheduling.md
      - multiagent.md
      - warm_starts.md
      - large_models.md
      - tensor.md
      - unity.md
      - distributed.md
  - Results:
      - serving.md
      - grids.md
      - comparing.md
      - tuning.md
      - tracking.md
  - Programming:
      - python.md
      - extending.md
      - architecture.md
  - Reference:
      - settings.md
      - api.md
      - migrating.md
      - speed.md
      - scores.md
      - machines.md
