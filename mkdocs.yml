# `make docs` gathers the pages in build/pages, and Zensical builds this site from them.
site_name: lineage-rl
docs_dir: build/pages
site_dir: build/site
use_directory_urls: false

theme:
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            # A name is shown as users import it, with only the members that its entry lists.
            show_root_heading: true
            members: false
            show_bases: false
            show_source: false
            show_labels: false
            show_if_no_docstring: true
            heading_level: 4
            merge_init_into_class: true
            separate_signature: true
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
              returns_multiple_items: false
              returns_named_value: false

nav:
  - Home: README.md
  - docs/methods.md
  - Train agents:
      - docs/lerl.md
      - docs/lerl-fit.md
      - docs/lerl-guide.md
      - docs/dopamine.md
      - docs/lerl-extending.md
  - Evolve bodies:
      - docs/darlei.md
      - docs/darlei-guide.md
      - docs/darlei-design.md
      - docs/darlei-tasks.md
      - docs/darlei-extending.md
  - Run a study:
      - docs/runs.md
      - docs/comparing.md
      - docs/gpus.md
      - docs/clusters.md
  - Check our work:
      - docs/papers.md
      - docs/lerl-results.md
      - docs/darlei-results.md
      - docs/performance.md
      - docs/costs.md
  - Look something up:
      - docs/reference.md
      - docs/settings.md
      - docs/api.md
      - docs/glossary.md
      - CHANGELOG.md
  - Change the code:
      - CONTRIBUTING.md
      - docs/architecture.md
