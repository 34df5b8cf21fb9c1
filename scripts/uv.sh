#!/bin/sh
# Run uv with the Python of .python-version. Without uv on PATH, install it into .tools/ first.
set -eu
root=$(pwd)
UV_PYTHON=$(cat .python-version)
UV_PROJECT_ENVIRONMENT=.venv
export UV_PYTHON UV_PROJECT_ENVIRONMENT

for uv in uv .tools/bin/uv; do
    if "$uv" --version >/dev/null 2>&1; then exec "$uv" "$@"; fi
done

# Any Python can install uv, which then finds or downloads the required one. The commands run in /,
# because pyenv's shims fail in a directory whose .python-version is not installed.
for python in python3 "python$UV_PYTHON" python; do
    if (cd / && "$python" -m venv --clear "$root/.tools") >/dev/null 2>&1; then
        echo "Installing uv into .tools/" >&2
        .tools/bin/python -m pip install --quiet --disable-pip-version-check uv
        exec .tools/bin/uv "$@"
    fi
done
echo "mnarpp needs uv, or any Python 3 with the venv module to install uv. Found neither." >&2
exit 1
