#!/usr/bin/env bash
# Make PREFIX/bin/python3 like Ubuntu 22.04's: Python 3.10.12 with that release's old packages,
# whose new virtual environments start with pip 22.0.2.
# Usage: scripts/jetpack6_python.sh PREFIX. Needs micromamba.
set -euo pipefail
prefix=$1
packages=$(dirname "$0")/jetpack6_packages.txt
pip=("$prefix/bin/python3" -m pip --quiet)

micromamba create --quiet --yes --always-copy --prefix "$prefix" --channel conda-forge \
    python=3.10.12 pip
"${pip[@]}" install --no-deps --no-compile --root-user-action ignore --requirement "$packages"

# Ubuntu's venv takes pip and setuptools from a folder of wheels, which this variable names.
"${pip[@]}" download --no-deps --dest "$prefix/wheels" --constraint "$packages" pip setuptools
printf "\nbuild_time_vars['WHEEL_PKG_DIR'] = '%s'\n" "$prefix/wheels" |
    tee --append "$prefix"/lib/python3.10/_sysconfigdata_*.py >/dev/null
