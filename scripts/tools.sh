# Sourced by the other scripts. Puts a recent CMake on PATH, from PyPI and without root, for building libhdf5 in.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
[ -x target/venv/bin/pip ] || python3 -m venv target/venv
export PATH="$PWD/target/venv/bin:$PATH"
[ -x target/venv/bin/cmake ] || pip install --quiet 'cmake>=3.26'
# Cluster modules set this, and it would silently replace the built-in libhdf5.
unset HDF5_DIR
