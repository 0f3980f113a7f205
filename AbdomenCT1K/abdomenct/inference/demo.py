"""A first segmentation that needs no data and no download."""

from dataclasses import dataclass
from pathlib import Path

from abdomenct.core.errors import UsageError
from abdomenct.core.files import read_labels, read_scan, write_volume
from abdomenct.core.files.cases import case_name, is_one_scan
from abdomenct.core.progress import NO_LISTENER, Progress, WithWarnings, keeps_warnings
from abdomenct.core.scheme import load_scheme
from abdomenct.inference.phantom import make_phantom
from abdomenct.inference.sample import SAMPLE_FILE_NAME, SAMPLE_SHA256, SAMPLE_URL
from abdomenct.inference.segment import segment
from abdomenct.models.catalogue import STARTER
from abdomenct.models.download import DownloadError, download
from abdomenct.reports.overlay import write_overlay

_NETWORK_TIMEOUT_S = 5


@dataclass(frozen=True)
class DemoResult(WithWarnings):
    scan: Path
    labels: Path
    overlay: Path
    volumes_ml: dict[str, float]


@keeps_warnings
def demo(
    scan: Path | str | None = None, output: Path | str = "abdomenct-demo", progress: Progress = NO_LISTENER
) -> DemoResult:
    """Segments a scan with starter: the one given, or else the public sample, or else a generated phantom."""
    output = Path(output)
    scan = Path(scan) if scan else _sample_or_phantom(output, progress.part(0, 0.1))
    if not is_one_scan(scan):
        raise UsageError(f"{scan} is a folder of cases; give the demo one scan, or use 'abdomenct segment'.")
    labels, overlay = output / f"{case_name(scan)}_labels.nii.gz", output / f"{case_name(scan)}_overlay.png"
    [result] = segment(scan, labels, STARTER, progress=progress.part(0.1, 0.95))
    scheme = load_scheme()
    write_overlay(overlay, read_scan(scan), read_labels(labels, scheme), scheme)
    progress.result(f"Labels: {labels}\nPicture: {overlay}", labels=str(labels), overlay=str(overlay))
    return DemoResult(scan, labels, overlay, result.volumes_ml)


def _sample_or_phantom(folder: Path, progress: Progress) -> Path:
    sample, phantom = folder / SAMPLE_FILE_NAME, folder / "phantom.nii.gz"
    try:
        if not sample.exists():
            download(SAMPLE_URL, sample, SAMPLE_SHA256, progress, _NETWORK_TIMEOUT_S)
        return sample
    except DownloadError as error:
        progress.warn(f"The sample CT could not be downloaded ({error}), so this run uses a generated phantom.")
    if not phantom.exists():
        write_volume(phantom, make_phantom()[0])
    return phantom
