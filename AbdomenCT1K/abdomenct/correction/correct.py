"""Correcting one scan's labels with the clicks in a markups file."""

from pathlib import Path

from abdomenct.core.files import read_scan
from abdomenct.core.files.drafts import CORRECTED, replaceable_draft
from abdomenct.core.plausibility.voxel_size import placeholder_spacing
from abdomenct.core.request import called_with
from abdomenct.core.scheme import DEFAULT_SCHEME, load_scheme
from abdomenct.core.volume import Volume
from abdomenct.correction.clicks.corrector import Corrector
from abdomenct.correction.clicks.markups import read_strokes
from abdomenct.correction.refine import check_paths, read_draft, write_corrected
from abdomenct.correction.requests import CorrectRequest


@called_with(CorrectRequest)
def correct(request: CorrectRequest) -> Volume:
    """Applies the clicks and strokes of ``points`` to the ``draft``, or to nothing. Writes and returns the labels."""
    scan, output, progress = Path(request.scan), Path(request.output), request.progress
    scheme = load_scheme(request.scheme or DEFAULT_SCHEME)
    check_paths(output, scan, request.points, request.draft)
    replaceable_draft(output, scheme, request.overwrite, own=CORRECTED)
    progress.update("Reading the scan")
    ct = read_scan(scan)
    if doubt := placeholder_spacing(ct):
        progress.warn(f"{scan}: {doubt}")
    strokes = read_strokes(Path(request.points), ct, scheme, progress)
    draft, spoken_of = None, {stroke.organ for stroke in strokes}
    if request.draft:
        draft, drafted = read_draft(request, request.draft, ct, scheme)
        spoken_of |= drafted

    corrector = Corrector(ct, draft, scheme, model=request.model)
    for index, stroke in enumerate(strokes):
        progress.update(f"Applying {stroke.label}", index / len(strokes))
        volume_ml = corrector.stroke(stroke.organ.name, stroke.points_kji, stroke.inside).volume_ml
        what = f"{volume_ml:.1f} ml {'added to' if stroke.inside else 'removed from'} the {stroke.organ.name}"
        progress.result(f"{stroke.label}: {what}", point=stroke.label, changed_ml=volume_ml)
    labels = corrector.labels
    write_corrected(request, labels, scheme, spoken_of)
    return labels
