#!/bin/sh
# usage: [PYTHON=python3.12] setup.sh [dev]
# Makes .venv, installs gpuc into it, and installs a GL driver if there is none. `dev` adds what the tests need.
set -eu
cd "$(dirname "$0")/.."
extra=${1:-}
python=${PYTHON:-python3}
mesa="libegl1 libgles2 libegl-mesa0 libgl1-mesa-dri"

if [ ! -x .venv/bin/pip ]; then
    "$python" -c 'import ensurepip' 2>/dev/null ||
        scripts/apt-install.sh "to make a virtual environment" "$(basename "$python")-venv" ca-certificates
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        echo "gpuc needs Python 3.11 or newer. Name one, as in 'make demo PYTHON=python3.11'." >&2
        exit 1
    fi
    echo "Making a virtual environment in .venv" >&2
    "$python" -m venv .venv
fi

installed=.venv/installed-pyproject${extra:+-$extra}.toml
if ! cmp -s pyproject.toml "$installed"; then
    echo "Installing gpuc and its Python dependencies into .venv" >&2
    .venv/bin/pip install --quiet --disable-pip-version-check --editable ".${extra:+[$extra]}"
    cp pyproject.toml "$installed"
fi

if [ "$extra" = dev ]; then
    # The tests use Mesa's software device even beside a GPU, and open a hidden window on a virtual screen.
    scripts/apt-install.sh "for the tests" $mesa libgl1 libglx-mesa0 xvfb glslang-tools
elif ! .venv/bin/python -c 'import sys, gpuc; sys.exit(not gpuc.list_devices())'; then
    scripts/apt-install.sh "because there is no OpenGL ES driver" $mesa
fi
