"""Making a project, and adding cases to it."""

import uuid
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from abdomenct.core.annotated import evident_organs, listed_organs, stated_organs
from abdomenct.core.errors import AbdomenCTError, UsageError, describe
from abdomenct.core.files.dicom import is_automatic_segmentation
from abdomenct.core.files.drafts import read_untouched_draft
from abdomenct.core.files.label_values import LabelValues
from abdomenct.core.files.names import folded, rows_by_case
from abdomenct.core.files.records import write_record
from abdomenct.core.progress import SILENT, Progress
from abdomenct.core.project.cases_table import read_cases_table
from abdomenct.core.project.imported_labels import merge_masks, values_of
from abdomenct.core.project.layouts import Layout, find_layout
from abdomenct.core.project.patients import identical_scans
from abdomenct.core.project.project import FORMAT_VERSION, PROJECT_FILE, Case, Project, current_person, open_project
from abdomenct.core.project.revisions import Origin, Revision, State
from abdomenct.core.project.unimported import forget_unimported, note_unimported
from abdomenct.core.scheme import DEFAULT_SCHEME, Organ, load_scheme

IMPORT_STATES = (State.SUBMITTED, State.APPROVED, State.IN_PROGRESS, State.DRAFTED)


@dataclass(frozen=True)
class Source:
    """A data set to add. ``label_values`` and ``organs`` are as on the command line."""

    images: Path | str
    labels: Path | str | None = None
    cases: Path | str | None = None
    label_values: str | None = None
    organs: str | None = None
    state: str = State.SUBMITTED
    prefix: str = ""  # Goes before each case's name, for data sets that reuse their files' names.


@dataclass(frozen=True)
class Added:
    project: Project
    new_cases: list[str] = field(default_factory=list)
    labelled: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)  # Their labels, or their scans too, could not be read.


def init_project(
    folder: Path | str, source: Source, scheme: Path | str | None = None, progress: Progress = SILENT
) -> Added:
    """Scans stay where they are; labels are copied in as each case's first revision."""
    project = Project(Path(folder).resolve(), uuid.uuid4().hex, load_scheme(scheme or DEFAULT_SCHEME))
    if (project.folder / PROJECT_FILE).exists() or (project.folder / "cases").exists():
        raise UsageError(
            f"{folder} already holds a project or a folder named cases; use 'project add', or a new folder."
        )
    adding = _Adding(project, source, progress)  # Finds every mistake in the request before anything is made.
    write_record(
        project.folder / PROJECT_FILE, FORMAT_VERSION, {"id": project.identifier, "scheme": project.scheme.to_json()}
    )
    (project.folder / "cases").mkdir()
    return adding.run()


def add_cases(folder: Path | str, source: Source, progress: Progress = SILENT) -> Added:
    """For a case that is there already, it updates the columns, finds a moved scan again and takes new labels."""
    return _Adding(open_project(folder), source, progress).run()


class _Adding:
    def __init__(self, project: Project, source: Source, progress: Progress) -> None:
        if source.state not in IMPORT_STATES:
            raise UsageError(f"Labels cannot be added as '{source.state}'; choose from {', '.join(IMPORT_STATES)}.")
        self._project, self._source, self._progress = project, source, progress
        labels = Path(source.labels) if source.labels else None
        cases_folder = project.folder / "cases"
        self._existing = {case.name: case for case in project.cases()} if cases_folder.is_dir() else {}
        self._layout: Layout = find_layout(Path(source.images), labels, project.scheme, cases_folder, self._existing)
        self._layout.prefix_names(source.prefix)
        self._values: LabelValues = values_of(self._layout, source.label_values, project.scheme, progress)
        self._table = self._read_table(Path(source.cases)) if source.cases else {}
        organs = listed_organs(source.organs, project.scheme, "--organs") if source.organs else None
        self._stated_organs: dict[str, set[Organ] | None] = defaultdict(lambda: organs)
        for name, columns in self._table.items():
            if (listed := stated_organs(columns, project.scheme, str(source.cases))) is not None:
                self._stated_organs[name] = listed
        self._refuse_name_clashes()

    def run(self) -> Added:
        added, layout = Added(self._project), self._layout
        for name, path in layout.strays.items():
            note_unimported(self._project, name, "labels without a scan", f"{path} belongs to no scan; add its scan.")
        if layout.strays:
            self._progress.warn(f"These labels have no scan and are left out: {_some(list(layout.strays))}.")
        for index, (name, scan_path) in enumerate(layout.scans.items()):
            self._progress.update(f"Adding {name}", index / len(layout.scans))
            case = Case(self._project, name)
            columns = {"split": layout.splits[name]} if name in layout.splits else {}
            columns |= case.columns if case.exists else {}
            is_new = not case.exists
            try:
                case = case.store(scan_path, columns | self._table.get(name, {}))
            except PermissionError as error:
                if Path(error.filename or case.folder).is_relative_to(self._project.folder / "cases"):
                    raise
                self._fail(name, "unreadable scan", error, added)
                continue
            if is_new:
                added.new_cases.append(name)
                forget_unimported(self._project, name)
            if name in layout.label_maps or name in layout.masks:
                self._add_labels(case, added)
            if name in layout.rivals:
                self._leave_out(case, layout.rivals[name])
        self._warn_of_copies()
        return added

    def _add_labels(self, case: Case, added: Added) -> None:
        try:
            if self._import_labels(case):
                added.labelled.append(case.name)
            forget_unimported(self._project, case.name)
        except (AbdomenCTError, PermissionError) as error:
            self._fail(case.name, "unusable labels", error, added)

    def _fail(self, name: str, kind: str, error: Exception, added: Added) -> None:
        note_unimported(self._project, name, kind, describe(error))
        self._progress.error(f"{name}: {describe(error)}", case=name)
        added.failed.append(name)

    def _leave_out(self, case: Case, rivals: list[Path]) -> None:
        message = (
            f"It has several sets of labels, so these are left out: {_some([str(path) for path in rivals])}; give the "
            "one that you want to 'abdomenct project add' as --labels."
        )
        self._progress.warn(f"{case.name}: {message}")
        if not case.history.numbers():
            note_unimported(self._project, case.name, "rival labels", message)

    def _import_labels(self, case: Case) -> bool:
        path, scheme = self._layout.label_maps.get(case.name), self._project.scheme
        labels, spoken_of = (
            self._values.read(path, case.scan_path) if path else merge_masks(self._layout.masks[case.name], scheme)
        )
        stated = self._stated_organs[case.name]
        annotated = evident_organs(labels, spoken_of) if stated is None else stated
        # A file that 'abdomenct segment' or another model wrote stays a draft, whatever the rest are said to be.
        is_a_models = bool(path and (is_automatic_segmentation(path) or read_untouched_draft(path, scheme)))
        is_draft = self._source.state == State.DRAFTED or is_a_models
        state, origin = (State.DRAFTED, Origin.MODEL) if is_draft else (State(self._source.state), Origin.IMPORTED)
        columns = self._table.get(case.name, {})  # An export's table says which labels are a model's.
        origin = Origin.MODEL if columns.get("origin") == Origin.MODEL else origin
        state = State.DRAFTED if columns.get("state") == State.DRAFTED else state
        names = [organ.name for organ in scheme.organs if organ in annotated]
        revisions = case.history.all()
        imported = [it for it in revisions if it.from_file]
        if imported and (imported[-1].annotated_organs, imported[-1].state) == (names, state):
            earlier = case.history.labels(imported[-1].number)
            if earlier.fingerprint() == labels.fingerprint() and np.allclose(earlier.ijk_to_ras, labels.ijk_to_ras):
                return False
        if any(it.is_a_persons for it in revisions) or (is_draft and len(imported) < len(revisions)):
            self._progress.warn(f"{case.name} has been worked on, so it keeps its own labels.")
            return False
        parent = revisions[-1].number if revisions else 0
        case.history.save_if_current(
            Revision(
                current_person(),
                state,
                origin,
                names,
                parent,
                columns.get("model", "") if "origin" in columns else "",
                from_file=True,
            ),
            labels,
        )
        return True

    def _read_table(self, path: Path) -> dict[str, dict[str, str]]:
        scans = self._layout.scans
        table = rows_by_case(read_cases_table(path), [*scans, *self._existing], path)
        if table.keys().isdisjoint(scans):
            raise UsageError(f"No case in {path} is named like a scan in {self._source.images}; use the scans' names.")
        if strays := sorted(table.keys() - scans.keys() - self._existing.keys()):
            self._progress.warn(f"{path} has cases without a scan, which are left out: {_some(strays)}.")
        if unlisted := sorted(scans.keys() - table.keys()):
            self._progress.warn(f"{path} has no row for {_some(unlisted)}.")
        return table

    def _refuse_name_clashes(self) -> None:
        """A case's labels must never come to lie on another scan that has its name."""
        by_folded_name = {folded(name): case for name, case in self._existing.items()}
        for name, path in self._layout.scans.items():
            if not name.strip(". ") or name.startswith("."):
                raise UsageError(f"{path} has no name for its case; rename it.")
            case = by_folded_name.get(folded(name))
            if case and not (case.name == name and case.is_scan(path)):
                raise UsageError(f"{path} is not the scan that the project has as '{case.name}'; rename it.")

    def _warn_of_copies(self) -> None:
        """Only files of one size are compared, which is quick. ``project check`` compares them all."""
        by_size = defaultdict(list)
        for case in self._project.cases():
            by_size[case.scan_bytes].append(case)
        alike = [case for cases in by_size.values() if len(cases) > 1 for case in cases]
        for names in identical_scans(alike, self._progress.part(1, 1)):
            self._progress.warn(f"{' and '.join(names)} are the same scan, so they count as one patient.")


def _some(names: list[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
