site_name: sb3_vr
theme: {name: readthedocs, highlightjs: false}
use_directory_urls: false  # so that site/index.html opens without a server
exclude_docs: "*.py*"
validation: {omitted_files: warn, anchors: warn}
markdown_extensions: [pymdownx.superfences, {pymdownx.highlight: {noclasses: true}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: sphinx
            docstring_options: {warnings: false}
            extensions: [docs/default_values.py]
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            members: false
nav:
  - index.md
  - tutorial.md
  - Problems: [sparse-rewards.md, late-rewards.md, action-masks.md]
  - Methods: [stile.md, svr-dqn.md, svrg-adam.md, visited-state-reset.md]
  - Tools: [compare.md, zoo.md, rllib.md, tasks.md]
  - Evidence: [results.md, speed.md]
  - api.md
