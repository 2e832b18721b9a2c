# The hooks run the tools that `tests/run --prepare` and `npm ci` install, so their versions are
# those of constraints.txt and package.json.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --force-exclude
        language: unsupported
        files: \.py$
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: unsupported
        files: \.py$
      - id: import-linter
        name: import-linter
        entry: .venv/bin/lint-imports
        language: unsupported
        files: \.py$|^pyproject\.toml$
        pass_filenames: false
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: unsupported
        files: \.py$|^pyproject\.toml$
        pass_filenames: false
      - id: npm-lint
        name: biome and tsc
        entry: npm run --silent lint
        language: unsupported
        types_or: [css, javascript, json, ts]
        pass_filenames: false
      - id: shellcheck
        name: shellcheck
        entry: shellcheck
        language: unsupported
        types: [shell]
      - id: codespell
        name: codespell
        entry: .venv/bin/codespell
        language: unsupported
        types: [text]
