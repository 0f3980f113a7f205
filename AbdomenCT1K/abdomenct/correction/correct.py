"""Correcting one scan's labels with the clicks in a markups file."""

from dataclasses import replace
from pathlib import Path

from abdomenct.core.errors import AbdomenCTError, UsageError
from abdomenct.core.files import WRITABLE_ENDINGS, read_annotation, read_scan
from abdomenct.core.files.cases import volume_ending
from abdomenct.core.files.drafts import REFINED, Draft, draft_origin, replaceable_draft, write_draft
from abdomenct.core.request import called_with
from abdomenct.core.scheme import DEFAULT_SCHEME, Organ, is_sparse, load_scheme
from abdomenct.core.volume import Volume
from abdomenct.correction.clicks.corrector import Corrector
from abdomenct.correction.clicks.markups import read_strokes
from abdomenct.correction.requests import CorrectRequest


@called_with(CorrectRequest)
def correct(request: CorrectRequest) -> Volume:
    """Applies the clicks and strokes of ``points`` to the ``draft``, or to nothing. Writes and returns the labels."""
    scan, output, points = Path(request.scan), Path(request.output), Path(request.points)
    draft, known, progress = request.draft, load_scheme(request.scheme or DEFAULT_SCHEME), request.progress
    if volume_ending(output) not in WRITABLE_ENDINGS or output.is_dir():
        raise UsageError(f"{output} is of no format that can be written; end it in .nii.gz or .seg.nrrd.")
    for source in (Path(path) for path in (scan, points, draft) if path):
        if not source.exists():
            raise UsageError(f"{source} does not exist; check the path.")
        if output.exists() and output.samefile(source):
            raise UsageError(f"{output} is one of the inputs; choose another output.")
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

    # An organ that nobody looked for must not look like one that was found absent.
    labels, spoken_of = corrector.labels, spoken_of | {stroke.organ for stroke in strokes}
    volumes_ml = known.volumes_ml(labels)
    written = tuple(organ for organ in known.organs if organ in spoken_of or volumes_ml[organ.name])
    replaceable_draft(output, known, request.overwrite, is_refining=True)  # Someone may have saved there meanwhile.
    write_draft(output, Draft(labels, draft_origin(scan, REFINED)), replace(known, organs=written))
    for stroke, volume_ml in zip(strokes, changes, strict=True):
        what = f"{volume_ml:.1f} ml {'added to' if stroke.inside else 'removed from'} the {stroke.organ.name}"
        progress.result(f"{stroke.label}: {what}", point=stroke.label, changed_ml=volume_ml)
    volumes_ml = {organ.name: volumes_ml[organ.name] for organ in written}
    listed = ", ".join(f"{name} {volume_ml:.0f} ml" for name, volume_ml in volumes_ml.items())
    progress.result(f"{output}: {listed}", output=str(output), volumes_ml=volumes_ml)
    return labels
