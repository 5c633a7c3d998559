# The tools come from the `lint` extra, so that the hooks and CI use the same versions.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix
        language: system
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        entry: ruff format
        language: system
        types_or: [python, pyi]
      - id: clang-format
        name: clang-format
        entry: clang-format -i
        language: system
        files: \.(cpp|h)$
      - id: mypy
        name: mypy
        entry: mypy
        language: system
        files: ^mlx_strided/
        pass_filenames: false
