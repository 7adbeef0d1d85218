#!/usr/bin/env bash
# Put the Triton server of NVIDIA's nvidia-pytriton wheel into .venv, for the tests.
# It gets an environment of its own, since it was built for NumPy 1.
set -euo pipefail
cd "$(dirname "$0")/.."
home=$PWD/.venv/triton
.venv/bin/python -m venv "$home"
"$home/bin/pip" install --quiet --editable '.[cpu]' 'numpy<2'
"$home/bin/pip" install --quiet --no-deps nvidia-pytriton==0.7.0
ask() { "$home/bin/python" -c "import sysconfig; print(sysconfig.$1)"; }
server=$(ask 'get_path("purelib")')/pytriton/tritonserver
cp "$server/python_backend_stubs/$(ask 'get_python_version()')"/* "$server/backends/python/"
chmod +x "$server/bin/tritonserver" "$server/backends/python/triton_python_backend_stub"
cat >.venv/bin/tritonserver <<END
#!/bin/sh
export PATH="$home/bin:\$PATH" LD_LIBRARY_PATH="$(ask 'get_config_var("LIBDIR")')"
exec "$server/bin/tritonserver" --backend-directory "$server/backends" "\$@"
END
chmod +x .venv/bin/tritonserver
