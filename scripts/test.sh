#!/usr/bin/env bash
# Lint, types, import layers and tests. Arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/venv.sh"
use_venv test hydra-ray-launcher
cd "$root"
# The tests start many interpreters.
unset PYTHONDONTWRITEBYTECODE
ruff check .
ruff format --check .
mypy
lint-imports
pytest --numprocesses auto --maxprocesses 8 --dist worksteal "$@"
