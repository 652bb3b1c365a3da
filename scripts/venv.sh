# Sourced by the other scripts: `use_venv EXTRA [PACKAGE...]` makes .venv if needed, installs the package with that extra
# at the tested versions, and puts it on PATH. Each PACKAGE is installed without its dependencies. A new .venv gets the
# Python of .python-version, or the one that PYTHON names.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

use_venv() {
    local venv="$root/.venv" wanted
    wanted=$(cat "$root/setup.cfg" "$root/tested-versions.txt" | cksum)
    if [ "$(cat "$venv/installed-$1" 2>/dev/null)" != "$wanted" ]; then
        echo "Installing embodied-sac[$1] into $venv" >&2
        [ -x "$venv/bin/pip" ] || "${PYTHON:-python$(cat "$root/.python-version")}" -m venv "$venv"
        local install=("$venv/bin/python" -m pip install --quiet --constraint tested-versions.txt)
        (cd "$root" && "${install[@]}" --editable ".[$1]") >&2
        # setup.cfg says why these are installed by themselves.
        (cd "$root" && "${install[@]}" --no-deps dm-control "${@:2}") >&2
        echo "$wanted" >"$venv/installed-$1"
    fi
    export PATH="$venv/bin:$PATH"
}
