"""A small file that claims to be huge is refused by the commands, in a process with little memory to spare."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import nibabel
import pytest

from abdomenct import load_scheme, write_labels
from support.noise import grid, noise_labels, noise_scan
from support.volumes import save_with_nibabel

# The cap comes after the imports, whose size depends on the computer.
CAPPED = """
import json, resource, sys
import abdomenct.inference.segment, abdomenct.correction.refine
from abdomenct.models.archive import unpack_model
from abdomenct.cli.main import main
cap = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + (500 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for command in json.loads(sys.argv[1]):
    assert main([*command, "--progress", "json"]) == 1, command
unpack_model("model.zip", "model")  # The command would first load torch, which is far over the cap.
"""


def write_headers(stem, size):
    for kind, ending in ((nibabel.Nifti1Header, ".nii"), (nibabel.Nifti2Header, ".nii.gz")):
        header = kind()
        header.set_data_shape((size,) * 3)
        header["vox_offset"] = 544
        with nibabel.openers.Opener(f"{stem}{ending}", "wb") as file:
            file.write(header.binaryblock + bytes(1000))
    nrrd = f"NRRD0004\ntype: float\ndimension: 3\nsizes: {size} {size} {size}\nendian: little\nencoding: raw\n"
    meta = f"NDims = 3\nDimSize = {size} {size} {size}\nElementType = MET_FLOAT\nElementDataFile = "
    texts = {
        ".nrrd": f"{nrrd}\n0000",
        ".nhdr": f"{nrrd}data file: {stem}.raw\n",
        ".mha": f"{meta}LOCAL\n0000",
        ".mhd": f"{meta}{stem}.raw\n",
    }
    texts |= {
        ".gzip.nrrd": f"{nrrd.replace('raw', 'gzip')}\n0000",
        ".zlib.mha": f"CompressedData = True\n{meta}LOCAL\n0000",
    }
    for ending, text in (texts | {".raw": "0000"}).items():
        Path(stem + ending).write_text(text)
    return [stem + ending for ending in (".nii", ".nii.gz", *texts)]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
def test_what_claims_too_much_is_refused_under_a_cap_on_memory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    causes = dict.fromkeys(write_headers("over", 30000), "over the limit")
    causes |= dict.fromkeys(write_headers("under", 1200), "cut short")
    save_with_nibabel(Path("metres.nii"), noise_scan(ijk_to_ras=grid(spacing_ijk_mm=(750, 750, 2500))))
    causes["metres.nii"] = "over the limit"
    commands = [["segment", name, "-o", "out.nii", "--model", "starter"] for name in causes]

    save_with_nibabel(Path("scan.nii"), noise_scan())
    write_labels(path := Path("cropped.seg.nrrd"), noise_labels(noise_scan()), load_scheme())
    path.write_bytes(path.read_bytes().replace(b"0;11;0;9;0;5;", b"0;9999;0;9999;0;9999;"))
    commands.append(["refine", "scan.nii", "--labels", path.name, "-o", "out.nii"])
    with zipfile.ZipFile("model.zip", "w") as archive:
        archive.writestr("fold_0/checkpoint_final.pth", "")
        archive.infolist()[0].file_size = 1 << 40
    causes[path.name] = "over the limit"

    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2] / "AbdomenCT1K"))
    done = subprocess.run([sys.executable, "-c", CAPPED, json.dumps(commands)], capture_output=True, text=True)

    assert "model.zip unpacks to over 16 GB" in done.stderr
    errors = [event["message"] for event in map(json.loads, done.stdout.splitlines()) if event["event"] == "error"]
    for (name, cause), message in zip(causes.items(), errors, strict=True):
        assert message.startswith(name)
        assert cause in message
    assert not Path("out.nii").exists()
