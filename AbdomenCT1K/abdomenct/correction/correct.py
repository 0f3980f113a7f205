"""Correcting one scan's labels with the clicks in a markups file."""

from pathlib import Path

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files import read_annotation, read_scan
from abdomenct.core.files.drafts import replaceable_draft
from abdomenct.core.request import called_with
from abdomenct.core.scheme import DEFAULT_SCHEME, Organ, is_sparse, load_scheme
from abdomenct.core.volume import Volume
from abdomenct.correction.clicks.corrector import Corrector
from abdomenct.correction.clicks.markups import read_strokes
from abdomenct.correction.refine import check_paths, write_corrected
from abdomenct.correction.requests import CorrectRequest


@called_with(CorrectRequest)
def correct(request: CorrectRequest) -> Volume:
    """Applies the clicks and strokes of ``points`` to the ``draft``, or to nothing. Writes and returns the labels."""
    scan, output, points = Path(request.scan), Path(request.output), Path(request.points)
    draft, known, progress = request.draft, load_scheme(request.scheme or DEFAULT_SCHEME), request.progress
    check_paths(output, scan, points, draft)
    replaceable_draft(output, known, request.overwrite, is_refining=True)
    progress.update("Reading the scan")
    ct = read_scan(scan)
    strokes = read_strokes(points, ct, known, progress)
    drafted, spoken_of = read_annotation(Path(draft), known, scan) if draft else (None, set[Organ]())
    if drafted and is_sparse(drafted.voxels_kji):
        raise AbdomenCTError(f"{draft} has unannotated voxels (255), so it is no draft; complete it with refine.")

    corrector = Corrector(ct, drafted, known, model=request.model)
    changes = []
    for index, stroke in enumerate(strokes):
        progress.update(f"Applying {stroke.label}", index / len(strokes))
        changes.append(corrector.stroke(stroke.organ.name, stroke.points_kji, stroke.inside).volume_ml)

    for stroke, volume_ml in zip(strokes, changes, strict=True):
        what = f"{volume_ml:.1f} ml {'added to' if stroke.inside else 'removed from'} the {stroke.organ.name}"
        progress.result(f"{stroke.label}: {what}", point=stroke.label, changed_ml=volume_ml)
    write_corrected(request, corrector.labels, known, spoken_of | {stroke.organ for stroke in strokes})
    return corrector.labels
