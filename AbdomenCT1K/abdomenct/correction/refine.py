"""Completing one scan's sparse labels, or its draft, into a label file."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from abdomenct.core.annotated import listed_organs
from abdomenct.core.errors import AbdomenCTError, UsageError
from abdomenct.core.files import WRITABLE_ENDINGS, read_scan
from abdomenct.core.files.cases import is_one_scan, volume_ending
from abdomenct.core.files.dicom import dicom_files
from abdomenct.core.files.drafts import CORRECTED, REFINED, Draft, draft_origin, replaceable_draft, write_draft
from abdomenct.core.files.label_values import LabelValues, label_values
from abdomenct.core.files.zips import into_zips
from abdomenct.core.patches import patch_of_value, patch_where
from abdomenct.core.plausibility.labels import check_labels
from abdomenct.core.plausibility.sampling import sampled
from abdomenct.core.plausibility.voxel_size import placeholder_spacing
from abdomenct.core.progress import Progress
from abdomenct.core.request import called_with
from abdomenct.core.resampling import bounding_box
from abdomenct.core.scheme import DEFAULT_SCHEME, NOT_ANNOTATED, LabelScheme, Organ, is_sparse, load_scheme
from abdomenct.core.slicewise import by_slice, copy_of_labels
from abdomenct.core.volume import Array, Volume, explaining_geometry
from abdomenct.correction.completion.annotation import Annotation, count_on_slices, interpret, keeping_undrawn
from abdomenct.correction.completion.completer import Completer
from abdomenct.correction.completion.crf import paper_settings, whole_scan_crf
from abdomenct.correction.completion.drawn import merged_slices, planes_mask
from abdomenct.correction.completion.probabilities import Probabilities
from abdomenct.correction.completion.strokes import is_loose_slices
from abdomenct.correction.paper_crf import load_pydensecrf, paper_crf
from abdomenct.correction.requests import CorrectRequest, RefineRequest
from abdomenct.inference.options import DraftOptions

CRF_CHOICES = ("band", "none", "paper", "paper-fast")
_WHOLE_MM = 60.0  # Labels on fewer slices than make up this length do not show whole organs.
_THICKENED_MM = 3.0


@called_with(RefineRequest)
def refine(request: RefineRequest) -> Volume:
    """Writes whole organs from sparse ``labels``, from a ``draft`` or a ``model``, or from both, and returns them.

    ``organs`` names those that ``labels`` speaks of; the default is those that it shows.
    """
    _check_request(request)
    scan, output, progress = Path(request.scan), Path(request.output), request.progress
    labels, draft, model, organs = request.labels, request.draft, request.model, request.organs
    options, trust_header = DraftOptions(orientation=request.orientation), bool(request.orientation)
    progress.update("Reading the scan")
    ct = read_scan(scan)  # A wrong file is refused before any download.
    if not model and (doubt := placeholder_spacing(ct)):  # A model's predictor checks the scan itself.
        progress.warn(f"{scan}: {doubt}")
    known, predictor = load_scheme(request.scheme or DEFAULT_SCHEME), None
    if model:
        from abdomenct.inference.loading import open_predictor  # Without a model, no network's library is loaded.

        predictor = open_predictor(
            model, None, request.device, known if request.scheme else None, progress.part(0.05, 0.1), options=options
        )
        known = predictor.model.record.scheme
    chosen = listed_organs(",".join(organs), known, "--organs") if organs else set(known.organs)
    replaceable_draft(output, known, request.overwrite, own=REFINED)

    sparse, annotated = None, set[Organ]()
    if labels:
        values = _values(request.label_values, known, "--label-values")
        sparse, annotated = read_on_grid(labels, ct, scan, values, chosen if organs else set(), progress)
        _check_plausible(labels, _as_far_as_drawn(sparse), ct, values, trust_header, progress)
    drafted, spoken_of = None, set[Organ]()
    if predictor:
        from abdomenct.correction.model_probabilities import model_probabilities

        drafted, spoken_of = model_probabilities(predictor, ct, progress.part(0.1, 0.6)), set(predictor.model.organs)
    elif draft:
        found, spoken_of = read_draft(request, draft, ct, known)
        drafted = Probabilities(found, {})
    if sparse and labels:
        annotation = _annotation(sparse, labels, known, annotated & chosen, bool(organs), drafted, progress)
    else:
        annotation = Annotation(ct.with_voxels(np.zeros(ct.voxels_kji.shape, np.uint8)), {})
    whole = _complete(ct, known, annotation, drafted, request.crf, progress.part(0.6 if model else 0.1, 0.95))
    if sparse and drafted:
        if annotation.fixed_kji is not None and (box := bounding_box(annotation.fixed_kji)):
            whole = whole.with_voxels(copy_of_labels(whole.voxels_kji))  # It may be the draft itself.
            np.copyto(whole.voxels_kji[box], sparse.voxels_kji[box], where=annotation.fixed_kji[box])
        if _changes_only_drawn(whole, drafted.labels, annotation):
            progress.warn(f"Nothing was completed, so {output} is the draft with only the edits in {labels}.")

    drawn = merged_slices(annotation.drawn, annotation.stroked or {})
    write_corrected(request, whole, known, spoken_of, drawn=drawn)
    return whole


def check_paths(output: Path, *inputs: Path | str | None) -> None:
    if volume_ending(output) not in WRITABLE_ENDINGS or output.is_dir():
        raise UsageError(f"{output} is of no format that can be written; end it in .nii.gz or .seg.nrrd.")
    for source in (into_zips(path) for path in inputs if path):
        if not source.exists():
            raise UsageError(f"{source} does not exist; check the path.")
        if output.exists() and output.samefile(source):
            raise UsageError(f"{output} is one of the inputs; choose another output.")


def read_draft(
    request: RefineRequest | CorrectRequest, path: Path | str, ct: Volume, scheme: LabelScheme
) -> tuple[Volume, set[Organ]]:
    """Whole labels on the scan's grid, and the organs that they speak of."""
    values = _values(request.draft_values, scheme, "--draft-values")
    draft, organs = read_on_grid(path, ct, Path(request.scan), values, set(), request.progress)
    if is_sparse(draft.voxels_kji):
        raise AbdomenCTError(f"{path} has unannotated voxels (255), so it is no draft; give it as --labels to refine.")
    _check_plausible(path, draft, ct, values, bool(request.orientation), request.progress)
    return draft, organs


def write_corrected(
    request: RefineRequest | CorrectRequest, labels: Volume, scheme: LabelScheme, spoken_of: set[Organ], **data: object
) -> None:
    """An organ that nobody looked for gets no segment, so that it does not look like one that was found absent."""
    output, volumes_ml = Path(request.output), scheme.volumes_ml(labels)
    written = tuple(organ for organ in scheme.organs if organ in spoken_of or volumes_ml[organ.name])
    kind = REFINED if isinstance(request, RefineRequest) else CORRECTED
    origin = draft_origin(Path(request.scan), [kind])
    replaceable_draft(output, scheme, request.overwrite, kind)  # Someone may have saved there meanwhile.
    write_draft(output, Draft(labels, origin), replace(scheme, organs=written or scheme.organs))
    volumes_ml = {organ.name: volumes_ml[organ.name] for organ in written}
    listed = ", ".join(f"{name} {volume_ml:.0f} ml" for name, volume_ml in volumes_ml.items())
    request.progress.result(f"{output}: {listed}", output=str(output), volumes_ml=volumes_ml, **data)


def _check_request(request: RefineRequest) -> None:
    scan, labels, draft, model, crf = Path(request.scan), request.labels, request.draft, request.model, request.crf
    if not (labels or draft or model):
        raise UsageError("There is nothing to refine; give --labels, --draft or --model.")
    if draft and model:
        raise UsageError("A model makes a draft of its own; give --draft or --model, not both.")
    if crf not in CRF_CHOICES:
        raise UsageError(f"'{crf}' is not a CRF; choose from {', '.join(CRF_CHOICES)}.")
    check_paths(Path(request.output), scan, labels, draft)
    if not is_one_scan(scan) and not dicom_files(scan):  # Reading several series lists them.
        raise UsageError(f"{scan} is not one scan; give a file, or the folder of one DICOM series.")
    if crf == "paper":
        load_pydensecrf()
    if request.organs and not labels:
        raise UsageError("--organs says which organs --labels speaks of; give both or neither.")


def _values(text: Path | str | None, scheme: LabelScheme, option: str) -> LabelValues:
    return replace(label_values(str(text) if text else None, scheme), option=option)


def read_on_grid(
    path: Path | str, ct: Volume, scan: Path, values: LabelValues, trusted: set[Organ], progress: Progress
) -> tuple[Volume, set[Organ]]:
    labels, organs = values.read(Path(path), scan, progress.warn, trusted)
    organs |= {organ for organ in {*values.scheme.organs} - organs if patch_of_value(labels.voxels_kji, organ.value)}
    with explaining_geometry(f"{path} does not fit {scan}", "give labels on that scan's grid"):
        return labels.aligned_to(ct), organs


def _as_far_as_drawn(labels: Volume) -> Volume:
    """For the plausibility check: drawn slices thick enough for its coarse lattice, and nothing annotated between."""
    mask = patch_where(labels.voxels_kji, lambda part: np.asarray((part != 0) & (part != NOT_ANNOTATED)))
    if not mask:
        return labels
    held = [np.zeros(size, bool) for size in labels.voxels_kji.shape]
    for slices, part, others in zip(held, mask.box, ((1, 2), (0, 2), (0, 1)), strict=True):
        slices[part] = mask.values.any(axis=others)
    lengths_mm = labels.spacing_kji_mm * [np.count_nonzero(slices) for slices in held]
    if lengths_mm.min() >= _WHOLE_MM and not is_loose_slices(mask.values):
        return labels
    axis = int(lengths_mm.argmin())
    away_mm, (nearest,) = ndimage.distance_transform_edt(~held[axis], labels.spacing_kji_mm[axis], return_indices=True)
    # Only the lattice's voxels are made. The check's messages name the file's own orientation.
    shape_kji = labels.voxels_kji.shape
    indices_kji: tuple[Array, ...] = np.indices(shape_kji, np.int32, sparse=True)
    lattice = [sampled(labels.with_voxels(np.broadcast_to(indices, shape_kji))) for indices in indices_kji]
    places = [indices.voxels_kji for indices in lattice]
    is_far, places[axis] = (away_mm > _THICKENED_MM)[places[axis]], nearest[places[axis]]
    voxels_kji = np.where(is_far, np.uint8(NOT_ANNOTATED), labels.voxels_kji[*places])
    return lattice[0].with_voxels(voxels_kji).reoriented(labels.orientation)


def _check_plausible(
    path: Path | str, labels: Volume, ct: Volume, values: LabelValues, trust_header: bool, progress: Progress
) -> None:
    """Refuses labels that a simple mistake explains, unless the user has ruled that mistake out."""
    if not (doubt := check_labels(labels, values.scheme, ct, trust_header)):
        return
    if not doubt.is_simple_mistake or (doubt.kind == "other label values" and values.is_listed):
        progress.warn(f"{path}: {doubt.message}")
        return
    remedies = {
        "wrong orientation": " If the header is right, give --orientation header.",
        "other label values": f" List them with {values.option}.",
    }
    raise AbdomenCTError(f"{path}: {doubt.message}{remedies.get(doubt.kind, '')}")


def _annotation(
    sparse: Volume,
    path: Path | str,
    scheme: LabelScheme,
    annotated: set[Organ],
    are_named: bool,
    draft: Probabilities | None,
    progress: Progress,
) -> Annotation:
    organs = [organ for organ in scheme.organs if organ in annotated]
    for organ in scheme.organs:
        if organ not in annotated and patch_of_value(sparse.voxels_kji, organ.value):
            raise UsageError(f"{path} holds the {organ.name} too; add it to --organs, or remove it from the file.")
    annotation = interpret(sparse, organs, draft.labels if draft else None, progress)
    if draft and annotation.empty_means_absent:
        annotation = _sparing_others(annotation, path, organs, are_named, draft.labels, progress)
    counts = {organ: np.count_nonzero(count_on_slices(sparse, organ, annotation.drawn)) for organ in organs}
    if draft is None and not any(counts.values()):
        raise AbdomenCTError(f"{path} has no whole slice with an organ on it; draw one, or give --draft or --model.")
    if draft and annotation.scribbles_kji is None and annotation.fixed_kji is None and not any(annotation.slices):
        raise AbdomenCTError(f"{path} has nothing drawn in it; draw a slice or a scribble, or leave out --labels.")
    if draft is None and annotation.scribbles_kji is not None:
        progress.warn(f"{path} has annotated voxels outside whole slices; without a draft they reach 20 mm at most.")
    for organ, count in counts.items():
        if draft is None and count == 1:
            progress.warn(f"The {organ.name} is drawn on one slice only, so its length is a guess; draw more.")
    return annotation


def _sparing_others(
    annotation: Annotation, path: Path | str, organs: list[Organ], are_named: bool, draft: Volume, progress: Progress
) -> Annotation:
    """In a file with 255, the value 0 erases only the drafts of the organs that were annotated."""
    labels = annotation.labels
    if are_named:
        if annotation.scribbles_kji is None:
            return annotation
        scribbles_kji = by_slice(np.asarray, annotation.scribbles_kji)
        box = bounding_box(scribbles_kji) or slice(0)
        is_other = ~np.isin(draft.voxels_kji[box], [0, *(organ.value for organ in organs)])
        scribbles_kji[box] &= ~(is_other & (labels.voxels_kji[box] == 0))
        return replace(annotation, scribbles_kji=scribbles_kji)
    crossed = [organ for organ in organs if any(count_on_slices(draft, organ, annotation.drawn))]
    if len(crossed) > 1 and not any(any(count_on_slices(labels, organ, annotation.drawn)) for organ in organs):
        raise UsageError(
            f"{path} has only empty slices, which cross several organs; name those to erase with --organs."
        )
    spared, kept = keeping_undrawn(annotation, organs, draft)
    if kept:
        progress.warn(
            f"{path} leaves out much or all of the {' and '.join(organ.name for organ in kept)} on slices where the "
            "draft has it, so the draft is kept there; to erase it, name every annotated organ with --organs."
        )
    return spared


def _changes_only_drawn(whole: Volume, draft: Volume, annotation: Annotation) -> bool:
    masks = planes_mask(annotation.slices, whole.voxels_kji.shape), annotation.scribbles_kji, annotation.fixed_kji
    has_changes = False
    for k, (after, before) in enumerate(zip(whole.voxels_kji, draft.voxels_kji, strict=True)):
        if (changed := after != before).any():
            has_changes = True
            if not np.any([mask[k][changed] for mask in masks if mask is not None], axis=0).all():
                return False
    return has_changes


def _complete(
    ct: Volume, scheme: LabelScheme, annotation: Annotation, draft: Probabilities | None, crf: str, progress: Progress
) -> Volume:
    if draft and annotation.fixed_kji is not None and annotation.scribbles_kji is None and not any(annotation.slices):
        return draft.labels  # Given nothing, the completer would refit the whole draft.
    completer = Completer(ct, scheme, crf=crf == "band")
    is_papers = crf.startswith("paper")
    result = (completer.probabilities if is_papers else completer.complete)(
        annotation.labels,
        annotation.drawn,
        draft,
        progress.part(0, 0.2 if is_papers else 1),
        scribbles_kji=annotation.scribbles_kji,
        empty_means_absent=annotation.empty_means_absent,
        stroked=annotation.stroked,
    )
    if isinstance(result, Volume):
        return result
    if crf == "paper":
        return paper_crf(ct, result, progress.part(0.2, 1))
    return whole_scan_crf(ct, result, paper_settings(ct.spacing_kji_mm), progress.part(0.2, 1))
