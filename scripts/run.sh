#!/usr/bin/env bash
# Runs `embodied-sac ARGS`, installing it first if needed.
set -euo pipefail
source "$(dirname "$0")/venv.sh"
use_venv all
exec embodied-sac "$@"
