site_name: kernelrs
strict: true
use_directory_urls: false
exclude_docs: "*.py"
theme:
  name: readthedocs
  highlightjs: false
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
