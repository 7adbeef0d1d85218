#!/usr/bin/env bash
# Install a commit as a stranger would, outside the checkout, and count with it.
# Usage: scripts/check_installs.sh [COMMIT]. Needs micromamba, and `make install` first.
# With EDGECOUNT_DATA set, ten of ShanghaiTech's photos are counted too.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
commit=$(git -C "$root" rev-parse "${1:-HEAD}")
data=${EDGECOUNT_DATA:+$(realpath "$EDGECOUNT_DATA")}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
git clone --quiet --no-checkout "$root" clone
git -C clone checkout --quiet "$commit"

echo "== The manual's install for a Jetson, on a Python like Ubuntu 22.04's"
"$root/scripts/jetpack6_python.sh" "$work/system"
# The page's first block of commands, but for those that change the system.
awk '/^```sh/ { inside = 1; next } inside && /^```/ { exit } inside && !/^sudo /' \
    clone/docs/engines.md | tee install.sh
(cd clone && PATH="$work/system/bin:$PATH" PIP_LOG="$work/pip.log" bash -e ../install.sh) 2>&1 |
    tail --lines 40
device=$work/clone/.venv/bin
"$device/pip" --version | grep -F 'pip 22.0.2 '
"$device/python" -c 'import numpy, packaging; print(numpy.__version__, packaging.__version__)' |
    grep -x '1\.26\..* 21\.3'
# The extras refer to edgecount itself. An index must not be asked: its edgecount is a stranger's.
grep -q 'to search for versions of onnxruntime:' pip.log
if grep 'to search for versions of edgecount:' pip.log; then exit 1; fi
# What only a GPU or the live page would load.
"$device/python" -c 'import cuda.bindings.runtime, edgecount.live.web.server, edgecount.service.server, polygraphy.backend.trt'
test -f clone/.venv/lib/python3.10/site-packages/edgecount/live/web/page/index.html

echo "== [serve] alone, which has no video library"
"$work/system/bin/python3" -m venv serve
serve/bin/pip install --quiet './clone[cpu,serve]'
if serve/bin/python -c 'import av' 2>/dev/null; then exit 1; fi
serve/bin/python - <<'END'
import io, json, urllib.request

from edgecount import Counter
from edgecount.runtime.checks.scenes import generated_scene
from edgecount.service.server import CAPACITY, Service
from edgecount.web.server import answering, listen
from edgecount.web.settings import WebSettings

picture = io.BytesIO()
generated_scene((640, 480), seed=7).save(picture, "PNG")
listener = listen("127.0.0.1", 0)
address = f"http://127.0.0.1:{listener.getsockname()[1]}/count"
client = urllib.request.build_opener(urllib.request.ProxyHandler({}))
with Counter("people") as counter:
    with answering(Service({"people": counter}, 1).app(WebSettings()), listener, CAPACITY):
        answer = json.load(client.open(address, picture.getvalue()))
    assert answer["results"][0]["count"] == counter.count(picture.getvalue()).count > 0
END

echo "== [openvino] alone, without ONNX Runtime. It counts further down"
"$work/system/bin/python3" -m venv openvino
openvino/bin/pip install --quiet './clone[openvino]'
if openvino/bin/python -c 'import onnxruntime' 2>/dev/null; then exit 1; fi

echo "== From a local git URL, on the workstation's libraries: export a starter"
"$root/.venv/bin/python" -m pip install --quiet --no-deps --target from-git "git+file://$root@$commit"
test -f from-git/edgecount/py.typed
workstation=(env "PYTHONPATH=$work/from-git" "$root/.venv/bin/python")
mkdir pictures
"${workstation[@]}" - <<'END'
import edgecount
from edgecount.runtime.checks.scenes import generated_scene

assert "from-git" in edgecount.__file__
generated_scene((640, 480), seed=7).save("pictures/scene.png")
END
if [ "$data" ]; then
    cp "$data"/ShanghaiTech/part_B_final/test_data/images/IMG_{1..10}.jpg pictures
fi
"${workstation[@]}" -m edgecount export crowd --output bundle --precision fp32 >/dev/null

echo "== Both must count the same"
# Prints one line per picture from count, then one from watch.
counts() {
    local options=(--backend onnxruntime-cpu --format jsonl)
    {
        "$@" count bundle pictures/* "${options[@]}"
        for picture in pictures/*; do "$@" watch bundle "$picture" "${options[@]}"; done
    } | "$device/python" -c 'import json, sys
for line in map(json.loads, sys.stdin): print(line.get("source") or line["camera"], line["count"])'
}
# Without a network, where the system lets a user take it away.
offline=(unshare --net --map-root-user)
"${offline[@]}" true 2>/dev/null || { echo "(with the network still there)"; offline=(env); }
counts "${workstation[@]}" -m edgecount >workstation.txt
counts "${offline[@]}" "$device/edgecount" >device.txt
diff --side-by-side --width 64 workstation.txt device.txt
test "$(grep -cE ' [1-9][0-9.]*$' device.txt)" = $((2 * $(find pictures -type f | wc -l)))
for command in count watch; do
    XDG_CACHE_HOME=$work/cache "${offline[@]}" "$device/edgecount" "$command" people \
        pictures/scene.png --format jsonl | grep -E '"count": ?[1-9]' >/dev/null
done
XDG_CACHE_HOME=$work/cache "${offline[@]}" openvino/bin/edgecount count people pictures/scene.png \
    --format jsonl | grep -E '"count": ?[1-9].*"backend": ?"openvino"' >/dev/null
"${offline[@]}" "$device/edgecount" watch bundle pictures/scene.png --video drawn
test -n "$(find drawn -type f -size +0)"

echo "== Wheels for aarch64, up to Ubuntu 22.04's glibc"
platforms=(--platform manylinux2014_aarch64)
for minor in $(seq 17 35); do platforms+=(--platform "manylinux_2_${minor}_aarch64"); done
"$root/.venv/bin/python" -m pip --python "$device/python" install --quiet --dry-run \
    --ignore-installed --target unused --only-binary :all: "${platforms[@]}" './clone[jetpack6,live]'
echo "All installs work."
