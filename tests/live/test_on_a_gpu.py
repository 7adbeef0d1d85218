"""`watch` on the stand-ins for TensorRT and CUDA."""

import shutil

from edgecount.live.open_site import OpenSite
from edgecount.live.site_file import plain_site
from edgecount.runtime.checks.scenes import generated_scene
from edgecount.runtime.progress import SILENT
from harness.clips import write_clip
from tests.stand_ins.binding_names import VERSIONS


def test_an_engine_built_beside_a_running_one_is_not_stored(
    install_stand_ins, crowd, clip, tmp_path, caplog
):
    stand_ins = install_stand_ins(VERSIONS[0])
    other = shutil.copytree(crowd, tmp_path / "other")
    running = OpenSite(plain_site({"path": str(crowd)}, [str(clip)]), SILENT)
    assert list(crowd.glob("*.engine")) and "not stored" not in caplog.text
    reloaded = OpenSite(plain_site({"path": str(other)}, [str(clip)]), SILENT, running)
    assert reloaded.schedulers["bundle"].backend.name == "tensorrt" and len(stand_ins.built) == 2
    assert not [*other.glob("*.engine"), *other.glob("*.timing")]
    assert "'edgecount build'" in caplog.text
    reloaded.discard(running)
    running.discard(None)


def test_cameras_that_share_batches_each_get_their_own_counts(
    install_stand_ins, edgecount, crowd, tmp_path
):
    install_stand_ins(VERSIONS[0])
    clips = []
    for camera in range(4):
        scenes = [generated_scene((256, 256), 10 * camera + frame) for frame in range(5)]
        clips.append(write_clip(tmp_path / f"{camera}.mp4", scenes))

    def counts(backend):
        options = ("--backend", backend, "--precision", "fp32", "--format", "jsonl")
        lines = edgecount("watch", crowd, *clips, *options).lines
        return {(line["camera"], line["position"]): line["count"] for line in lines}

    expected = counts("onnxruntime-cpu")
    assert counts("tensorrt") == expected and len(set(expected.values())) > 8
