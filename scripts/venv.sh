# Sourced by the other scripts: `use_venv EXTRA` makes .venv if needed, installs the package with that extra at the
# tested versions, and puts it on PATH. PYTHON names the interpreter for a new .venv.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

use_venv() {
    local venv="$root/.venv" wanted
    wanted=$(cat "$root/setup.cfg" "$root/tested-versions.txt" | cksum)
    if [ "$(cat "$venv/installed-$1" 2>/dev/null)" != "$wanted" ]; then
        echo "Installing embodied-sac[$1] into $venv" >&2
        [ -x "$venv/bin/pip" ] || "${PYTHON:-python3}" -m venv "$venv"
        (cd "$root" && "$venv/bin/python" -m pip install --quiet --constraint tested-versions.txt --editable ".[$1]") >&2
        echo "$wanted" >"$venv/installed-$1"
    fi
    export PATH="$venv/bin:$PATH"
}
