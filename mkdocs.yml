site_name: kernelrs
strict: true
use_directory_urls: false
exclude_docs: "*.py"
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
nav:
  - index.md
  - Start:
      - install.md
      - choosing.md
      - differences.md
  - Methods:
      - svm.md
      - kernels.md
      - svm_family.md
      - least_squares_svm.md
      - model_selection.md
      - neighbors.md
      - neural_network.md
      - bayes.md
      - discriminant_analysis.md
      - decomposition.md
  - Tools:
      - command_line.md
      - files.md
      - plots.md
      - scale.md
  - Inside:
      - benchmarks.md
      - studies.md
      - architecture.md
  - Reference:
      - api/bayes.md
      - api/cluster.md
      - api/decomposition.md
      - api/discriminant_analysis.md
      - api/distributed.md
      - api/io.md
      - api/kernels.md
      - api/model_selection.md
      - api/neighbors.md
      - api/neural_network.md
      - api/plot.md
      - api/svm.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            extensions: [docs/runtime_docstrings.py]
            docstring_style: numpy
            docstring_options: { warnings: false }
            inherited_members: true
            filters: ["!^_", "!_request$", "!^get_metadata_routing$"]
            show_bases: false
            show_source: false
            show_root_toc_entry: false
