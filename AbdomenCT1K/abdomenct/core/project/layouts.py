"""Finding the scans and labels in a data set as people keep or download it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from abdomenct.core.errors import UsageError
from abdomenct.core.files import has_segments
from abdomenct.core.files.cases import by_unique_name, case_name, name_under, volume_ending, volume_paths
from abdomenct.core.files.dicom import is_segmentation, scans_by_segmentation
from abdomenct.core.files.names import composed, folded, spellings_of
from abdomenct.core.scheme import LabelScheme, is_lesion

_LABEL_FOLDER = re.compile(r"(train|test|val\w*)?[ _-]?(mask|label|seg|segmentation)s?(tr|ts|va)?", re.IGNORECASE)
# In a folder for each case, the files are named for what they are and the folder for the case.
_SCAN_NAMES = ("ct", "image", "imaging", "scan", "volume")
_LABEL_NAMES = ("label", "labels", "mask", "seg", "segmentation", "combined_labels")
_SPLIT_OF_FOLDER = {"imagestr": "train", "trainimage": "train", "imagests": "test", "testimage": "test"}


@dataclass
class Layout:
    scans: dict[str, Path]
    splits: dict[str, str]
    label_maps: dict[str, Path] = field(default_factory=dict)
    masks: dict[str, dict[Path, str]] = field(default_factory=lambda: defaultdict(dict))  # With what each shows.
    lesions: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))  # Masks that name no organ.
    other_masks: dict[str, list[Path]] = field(default_factory=dict)  # Of structures that the scheme does not know.
    drafts: set[str] = field(default_factory=set)  # Cases whose labels lie where a tool keeps unchecked output.
    left_out: dict[Path, str] = field(default_factory=dict)  # Any other input that is not used, with the reason.
    strays: dict[str, Path] = field(default_factory=dict)  # Labels that belong to no scan.
    rivals: dict[str, list[Path]] = field(default_factory=dict)  # Left out, since their case has other labels too.
    passed_over: list[Path] = field(default_factory=list)  # Beside a ct.nii.gz: another phase, or another structure.
    dataset_file: Path | None = None  # nnU-Net's or the Decathlon's, which says what the values mean.
    values_unknown: bool = False  # Named as KiTS names them, where 1 is the kidney and not the liver.

    def prefix_names(self, prefix: str) -> None:
        for part in ("scans", "splits", "label_maps", "masks", "lesions", "other_masks", "strays", "rivals"):
            setattr(self, part, {prefix + name: value for name, value in getattr(self, part).items()})
        self.drafts = {prefix + name for name in self.drafts}


def find_layout(
    images: Path, labels: Path | None, scheme: LabelScheme, leave_out: Path, known_names: Iterable[str] = ()
) -> Layout:
    """Without a folder of labels, those that lie among the scans are used. Known cases keep their spelling."""
    labels_apart = labels is not None and labels.resolve() != images.resolve()
    label_paths = _volumes(labels, leave_out) if labels and labels_apart else []
    elsewhere = {path.resolve() for path in label_paths}
    among_scans = [path for path in _volumes(images, leave_out) if path.resolve() not in elsewhere]
    scan_paths = _scans_among(images, among_scans, scheme)
    if not scan_paths:
        raise UsageError(f"{images} holds no NIfTI, NRRD, MHA or DICOM scans; check the path.")
    scans = by_unique_name((_scan_name(images, path), path) for path in scan_paths)
    spellings = {composed(name): name for name in known_names}
    scans = {spellings.get(composed(name), name): path for name, path in scans.items()}
    splits = {name: split for name, path in scans.items() if (split := _SPLIT_OF_FOLDER.get(path.parent.name.lower()))}
    layout = Layout(scans, splits)

    label_paths = label_paths if labels_apart else sorted(set(among_scans) - set(scan_paths))
    _pair_labels(layout, [path for path in label_paths if path.is_file()], scheme)
    if labels and not (layout.label_maps or layout.masks or layout.rivals):
        raise UsageError(f"No file in {labels} is named like a scan in {images}; give the labels their scans' names.")
    described = {
        path.parents[1] / "dataset.json" for path in label_paths if path.parent.name in ("labelsTr", "labelsTs")
    }
    if len(described := {path for path in described if path.is_file()}) > 1:
        raise UsageError(f"{labels or images} holds several data sets, each with its own values; add one at a time.")
    layout.dataset_file = min(described, default=None)
    return layout


def _volumes(root: Path, leave_out: Path) -> list[Path]:
    if not root.exists():
        raise UsageError(f"{root} does not exist; check the path.")
    return [
        path
        for path in (volume_paths(root, dicom_segs=True) if root.is_dir() else [root])
        if not path.resolve().is_relative_to(leave_out)
    ]


def _scans_among(root: Path, paths: list[Path], scheme: LabelScheme) -> list[Path]:
    paths = [path for path in paths if not is_segmentation(path)]
    case_folders = {path.parent for path in paths if case_name(path).lower() in _SCAN_NAMES and path.is_file()}
    named = {(path.parent, folded(case_name(path))) for path in paths}
    names = {folded(_scan_name(root, path)) for path in paths}
    mask_folders = {path.parent for path in paths if scheme.find(case_name(path)) and not is_lesion(case_name(path))}

    def is_mask(path: Path) -> bool:
        """A scan may be named for its diagnosis, so a lesion's mask must lie among organs' or in a case's folder."""
        is_placed = path.parent in mask_folders or any(folded(parent.name) in names for parent in path.parents[:2])
        return path != root and is_placed and scheme.find(case_name(path)) is not None

    def is_scan(path: Path) -> bool:
        in_label_folder = any(_LABEL_FOLDER.fullmatch(part) for part in path.relative_to(root).parts[:-1])
        if path.is_dir():  # A DICOM series, which may well be named for its protocol: "Liver".
            return not in_label_folder
        name = case_name(path)
        if path.parent in case_folders:
            return name.lower() in _SCAN_NAMES
        # Editors save a scan's labels beside it, as case_seg or case-label.
        suffixed = re.fullmatch(rf"(.+)[_.\- ](?:{'|'.join(_LABEL_NAMES)})", name, re.IGNORECASE)
        is_beside_its_scan = suffixed and (path.parent, folded(suffixed[1])) in named
        return not (in_label_folder or is_beside_its_scan or is_mask(path) or volume_ending(path) == ".seg.nrrd")

    return [path for path in paths if is_scan(path)]


def _scan_name(root: Path, path: Path) -> str:
    if path.is_file() and case_name(path).lower() in _SCAN_NAMES and path != root:
        return case_name(path.parent)
    return name_under(root, path)


def _pair_labels(layout: Layout, paths: list[Path], scheme: LabelScheme) -> None:
    cases = {folded(name): name for name in layout.scans}
    spellings, scan_folders = spellings_of(layout.scans), {path.parent for path in layout.scans.values()}
    drawn_on = scans_by_segmentation(paths, layout.scans)
    label_maps, unexplained, beside = [(case, path) for path, case in drawn_on.items()], set(), set()
    for path in (path for path in paths if path not in drawn_on):
        name, is_segmented = (
            spellings.get(folded(case_name(path)), case_name(path)),
            volume_ending(path) == ".seg.nrrd" or is_segmentation(path),
        )
        folder_case = next(filter(None, (cases.get(folded(parent.name)) for parent in path.parents[:2])), None)
        case, rest = _case_and_suffix(name, cases) or (folder_case, name)
        if case is None:
            layout.strays.setdefault(path.parent.name if scheme.find(name) else name, path)
        elif not rest or rest.lower() in _LABEL_NAMES or is_segmented:
            label_maps.append((case, path))
            if rest == name != case and not has_segments(path):
                unexplained.add(path)
            if rest and rest != name and not is_segmented and path.parent == layout.scans[case].parent:
                beside.add(path)  # A case_mask may show anything, so it gives way to other labels.
        elif scheme.find(rest):
            layout.masks[case][path] = rest
        elif scheme.is_unplaced_lesion(rest):
            layout.lesions[case].append(path)
        elif not folder_case:
            layout.strays[name] = path
        elif path.parent in scan_folders:  # Further down, it can only be the mask of a structure outside the scheme.
            layout.passed_over.append(path)
    # The masks of lesions only add to a label map. Those of organs say by their names what its values leave open.
    masked = {case for case, masks in layout.masks.items() if not all(map(is_lesion, masks.values()))}
    label_maps = [(case, path) for case, path in label_maps if not (path in unexplained and case in masked)]
    # An archive's export holds every reader's DICOM-SEG, and nothing says which is right.
    counts = Counter(case for case, _ in label_maps)
    for case, path in label_maps:
        if case in masked or (counts[case] > 1 and (path in beside or is_segmentation(path))):
            layout.rivals.setdefault(case, []).append(path)
    layout.label_maps = by_unique_name(it for it in label_maps if it[1] not in layout.rivals.get(it[0], ()))
    layout.values_unknown = not unexplained.isdisjoint(layout.label_maps.values())


def _case_and_suffix(name: str, cases: dict[str, str]) -> tuple[str, str] | None:
    """Splits ``case_7_liver`` after the longest name of a case. ``cases`` is by folded name."""
    for separator in reversed(list(re.finditer(r"[_.\- ]|$", name))):
        if case := cases.get(folded(name[: separator.start()])):
            return case, name[separator.end() :]
    return None
