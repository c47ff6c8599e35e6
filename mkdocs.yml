site_name: wgf
strict: true
use_directory_urls: false
hooks: [tools/manual_hooks.py]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
            extensions: [griffe_sphinx]
            filters: ["!."]  # No member is shown unless the page lists it.
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

nav:
  - Home: index.md
  - getting-started.md
  - gallery.md
  - Networks: [networks.md, lazy.md, devices.md, conventions.md]
  - Equations: [own-problem.md, terms.md, plane.md, species.md, stability.md]
  - Evidence: [solvers.md, error-bars.md, balance.md, limits.md]
  - Running: [file-format.md, sweeps.md, performance.md]
  - Code: [reference.md, architecture.md]
