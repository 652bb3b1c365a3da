#!/usr/bin/env bash
# Runs a benchmark; see docs/benchmarks.md, or --help.
set -euo pipefail
source "$(dirname "$0")/venv.sh"
use_venv benchmark
PYTHONPATH="$root/scripts" exec python -m benchmarks "$@"
