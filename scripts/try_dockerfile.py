"""Follow the Dockerfile's steps in a Debian root, where no Docker engine runs, and count in it.

debootstrap --variant=minbase bookworm ROOT
python -m scripts.try_dockerfile ROOT      # as root; it changes ROOT
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from string import Template
from urllib.request import ProxyHandler, build_opener

from edgecount.runtime.checks.scenes import generated_scene
from harness import ROOT
from harness.services import HOST, eventually, free_port, listens


def build(root):
    """Returns the command that starts the image's entry point, and its environment."""
    variables, user, folder = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}, "0", "/"
    # What pip trusts outside, it must trust inside.
    if authorities := os.environ.get("PIP_CERT"):
        variables["PIP_CERT"] = "/tmp/" + Path(shutil.copy(authorities, root / "tmp")).name
    for line in (ROOT / "Dockerfile").read_text().replace("\\\n", "").splitlines():
        step, _, rest = line.partition(" ")
        if step in ("ARG", "ENV"):
            name, _, value = rest.partition("=")
            variables[name] = Template(value).substitute(variables)
        elif step == "RUN":
            subprocess.run(["chroot", root, "sh", "-c", rest], env=variables, check=True)
        elif step == "COPY":
            *sources, target = shlex.split(rest)
            (target := root / target.lstrip("/")).mkdir(parents=True, exist_ok=True)
            for source in (ROOT / name for name in sources):
                (shutil.copy if source.is_file() else copy_into)(source, target)
        user, folder = rest if step == "USER" else user, rest if step == "WORKDIR" else folder
        if step == "ENTRYPOINT":
            program = json.loads(rest)
    return ["chroot", f"--userspec={user}:{user}", root, "env", "-C", folder, *program], variables


def copy_into(source, target):
    shutil.copytree(
        source, target, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True
    )


def main(root):
    start, variables = build(root)
    generated_scene((640, 480), 7).save(picture := root / "site" / "scene.jpg")
    watch = [*start, "watch", "people", picture.name, "--format=jsonl"]
    watched = json.loads(
        subprocess.run(watch, env=variables, stdout=subprocess.PIPE, check=True).stdout
    )
    port = free_port()
    with subprocess.Popen([*start, "serve", "people", f"--port={port}"], env=variables) as server:
        try:
            eventually(lambda: listens(port), 60)
            address = f"http://{HOST}:{port}/count"
            answer = json.load(build_opener(ProxyHandler({})).open(address, picture.read_bytes()))
            owner = Path(f"/proc/{server.pid}").stat().st_uid
        finally:
            server.terminate()
    served = answer["results"][0]["count"]
    print(f"watch counts {watched['count']:.2f} and serve {served:.2f}, as user {owner}")
    assert abs(watched["count"] - served) < 0.01 < served and owner and server.returncode == 0


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
