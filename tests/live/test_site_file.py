import re

import pytest

from edgecount.live.site_file import read_site
from harness import ROOT
from harness.clips import write_site

SITE = """
[bundles.crowd]
path = "crowd"

[[cameras]]
name = "Tür"
source = "rtsp://admin:${CAMERA_PASSWORD}@127.0.0.1:1/live"
rate = 2

[[cameras.zones]]
name = "queue"
polygon = [[0, 0], [0.5, 0], [0.5, 1]]
"""


@pytest.fixture(autouse=True)
def password(monkeypatch):
    monkeypatch.setenv("CAMERA_PASSWORD", "p@ss/w#rd")


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_site_is_read_as_editors_save_it(tmp_path, encoding, newline):
    (tmp_path / "site.toml").write_text(SITE, encoding, newline=newline)
    site = read_site(tmp_path / "site.toml")
    (camera,) = site.cameras
    assert (camera.name, camera.rate, site.bundles["crowd"].path) == (
        "Tür",
        2,
        str(tmp_path / "crowd"),
    )
    assert camera.source == "rtsp://admin:p%40ss%2Fw%23rd@127.0.0.1:1/live"


def test_paths_take_the_home_folder_and_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    outputs = {"jsonl": "${HOME}/a", "csv": "~/b", "video": "~no-such-user"}
    path = write_site(tmp_path, "crowd", [{"name": "a", "source": "a.mp4"}], outputs=outputs)
    found = read_site(path).outputs
    expected = (home / "a", home / "b", tmp_path / "~no-such-user")
    assert (found.jsonl, found.csv, found.video) == tuple(map(str, expected))


def test_the_manuals_example_is_a_valid_site(tmp_path, monkeypatch):
    example = re.search(r"```toml\n(.*?)```", (ROOT / "docs" / "watch.md").read_text(), re.S)[1]
    for name in re.findall(r"\$\{(\w+)\}", example):
        monkeypatch.setenv(name, "a long enough secret")
    (tmp_path / "site.toml").write_text(example)
    assert read_site(tmp_path / "site.toml").cameras[0].zones


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("rate = 2", "rte = 2", ["cameras #1 ('Tür')", "unknown key 'rte'"]),
        ("rate = 2", 'rate = "2"', ["cameras #1 ('Tür'), rate", "got 'str'"]),
        ("rate = 2", "rate = nan", ["rate"]),
        ("rate = 2", "rate = 2,5", ["line 8"]),
        ("rate = 2", "threshold = 35", ["camera 'Tür'", "between 0 and 1"]),
        ("rate = 2", 'classes = ["cars"]', ["camera 'Tür'", "no class 'cars'"]),
        ("rate = 2", 'bundle = "shelf"', ["camera 'Tür'", "one of: crowd"]),
        ("rate = 2", 'alerts = [{name="a", above=1, zone="door"}]', ["unknown zone 'door'"]),
        ("[0.5, 1]]", "[640, 480]]", ["zones #1 ('queue')", "not pixels"]),
        ("[0.5, 1]]", "[0, 1], [0.5, 1]]", ["zones #1 ('queue')", "crosses itself"]),
        ("[0.5, 1]]", "[1, 0]]", ["no area"]),
        ("CAMERA_PASSWORD", "UNSET", ["camera 'Tür'", "UNSET is not set"]),
        ("rtsp://", "ftp://", ["camera 'Tür'", "not ftp"]),
        ("${CAMERA_PASSWORD}", "p#ss", ["camera 'Tür'", "%23"]),
        ("rtsp://admin:${CAMERA_PASSWORD}@", "cam/?pwd=p%40ss", ["no file"]),
        ("rate = 2", 'ca_file = "absent.pem"', ["camera 'Tür'", "absent.pem is no file"]),
        ("rate = 2", 'ca_file = "a"\ntls_verify = false', ["Tür", "tls_verify is false"]),
        ('"crowd"', '"https://u:p@ss@x/crowd"', ["bundles.crowd, path", "not a URL"]),
        ("[[cameras]]", '[web]\naddress = "http://u:p@ss@x"\n[[cameras]]', ["web", "IP address"]),
        ("rtsp://", "rtsp:/", ["camera 'Tür'", "no file"]),
        ("[[cameras]]", '[web]\naddress = "0.0.0.0"\n[[cameras]]', ["web", "needs a token"]),
        ("[[cameras]]", '[web]\ntoken = "short"\n[[cameras]]', ["web, token", "12"]),
        ("[[cameras]]", '[mqtt]\nhost = "mqtt://u:p@ss@x"\n[[cameras]]', ["mqtt", "bare name"]),
        ("[[cameras]]", '[mqtt]\nhost = "${CAMERA_PASSWORD}"\n[[cameras]]', ["mqtt", "bare name"]),
        ("[[cameras]]", '[outputs]\njsonl = "a"\ncsv = "./a"\n[[cameras]]', ["outputs", "its own"]),
        ("[[cameras]]", '[outputs]\ncsv = "${UNSET}/a"\n[[cameras]]', ["outputs, csv", "not set"]),
        ("[[cameras]]", '[bundles.two]\npth = "a"\n[[cameras]]', ["bundles.two", "key 'pth'"]),
        ("[[cameras]]", '[[cameras]]\nname="Tür"\nsource="a"\n[[cameras]]', ["two cameras"]),
        ("[[cameras]]", '[[cameras]]\nname="n"\nsource="a"\n' * 64 + "[[cameras]]", ["<= 64"]),
        ("[[cameras]]", "#" * (1 << 20) + "\n[[cameras]]", ["limit of 1 MiB"]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_fault_is_named_with_its_place(edgecount, crowd, tmp_path, old, new, words):
    (tmp_path / "site.toml").write_text(SITE.replace(old, new), "utf-8")
    outcome = edgecount("watch", "--config", tmp_path / "site.toml")
    outcome.assert_refused(*words)
    assert "p@ss" not in outcome.err and "p%40ss" not in outcome.err
