#!/usr/bin/env bash
# The tests on the real ManiSkill and mjlab, with no GPU. Arguments go to pytest.
# These need an older Python and torch than the other tests, and ManiSkill needs a software Vulkan driver. So they get an
# environment of their own, from conda-forge, which needs micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
venv="$PWD/.venv-simulators"
wanted=$(cat setup.cfg tested-versions.txt "scripts/$(basename "$0")" | cksum)
if [ "$(cat "$venv/installed" 2>/dev/null)" != "$wanted" ]; then
    echo "Installing ManiSkill and mjlab into $venv" >&2
    [ -x "$venv/bin/pip" ] || micromamba create --quiet --yes --prefix "$venv" -c conda-forge mesa-lavapipe python=3.12 pip
    install=("$venv/bin/python" -m pip install --quiet --no-compile)
    # mjlab asks for an older wandb than we do, and does not need it, so the two are installed one after the other.
    "${install[@]}" mjlab==1.6.2 mani-skill==3.0.1
    grep -v '^torch==' tested-versions.txt >"$venv/constraints.txt"
    "${install[@]}" --no-warn-conflicts --constraint "$venv/constraints.txt" --editable ".[export,video]" pytest
    echo "$wanted" >"$venv/installed"
fi
unset PYTHONDONTWRITEBYTECODE
VK_ICD_FILENAMES=$(echo "$venv"/share/vulkan/icd.d/lvp_icd.*.json) "$venv/bin/python" -m pytest -m simulator tests/simulators "$@"
