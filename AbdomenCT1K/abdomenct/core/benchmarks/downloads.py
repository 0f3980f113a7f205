"""Making a project of a benchmark's folders as they were downloaded."""

import re
from pathlib import Path

from abdomenct.core.errors import AbdomenCTError, UsageError
from abdomenct.core.progress import SILENT, Progress
from abdomenct.core.project.adding import Source, add_cases, init_project
from abdomenct.core.project.layouts import find_layout
from abdomenct.core.project.project import CASE_FILE, PROJECT_FILE, Project, open_project

_SCAN_FOLDERS = {
    "train": re.compile(r"(train(ing)?|labell?ed)[ _-]?images?|imagestr"),
    "test": re.compile(r"test(ing)?[ _-]?images?|imagests"),
    "unlabelled": re.compile(r"unlabell?ed[ _-]?(images?)?"),
}
_DEEPEST = 4


def project_of(folder: Path, made_in: Path, progress: Progress = SILENT) -> Project:
    """The project in ``folder``. For a download, one in ``made_in``, which is brought up to date with it."""
    found = {} if (folder / PROJECT_FILE).exists() or not folder.is_dir() else _scan_folders(folder, made_in.parent)
    if not found:
        return open_project(folder)
    subtask_folders = {path.parent for path, split in found.items() if split != "test"}
    present = set()
    for index, (images, split) in enumerate(found.items()):
        # The subtasks reuse their files' names, and share one test set.
        is_subtask = len(subtask_folders) > 1 and split != "test" and images.parent != folder
        subtask = "_".join(dict.fromkeys(images.parent.relative_to(folder).parts)) if is_subtask else ""
        labels = _labels_beside(images)
        # nnU-Net's dataset.json says which organs there are. The paper's masks are of all that their task has.
        organs = None if (images.parent / "dataset.json").exists() else "all"
        source = Source(images, labels, organs=organs, prefix=subtask and f"{subtask}_")
        part = progress.part(index / len(found), (index + 1) / len(found))
        exists = (made_in / PROJECT_FILE).exists()
        added = add_cases(made_in, source, part) if exists else init_project(made_in, source, progress=part)
        if added.failed:
            raise AbdomenCTError(f"The labels of {added.failed[0]} in {labels} cannot be used; download them again.")
        for name in find_layout(images, None, added.project.scheme, made_in).scans:
            case = added.project.case(source.prefix + name)
            if case.columns.get("split", split) != split:
                raise UsageError(f"{case.scan_path} is both a test and a training case; remove one of the two.")
            case.store(case.scan_path, case.columns | {"split": split} | ({"subtask": subtask} if subtask else {}))
            present.add(case.name)
    project = open_project(made_in)
    for case in project.cases():
        if case.name not in present:  # The user took it out of the download, as for a leak.
            (case.folder / CASE_FILE).unlink()
    return project


def _scan_folders(folder: Path, output: Path, depth: int = 1) -> dict[Path, str]:
    """The split of each folder of scans."""
    found: dict[Path, str] = {}
    for path in sorted(folder.iterdir()):
        if not path.is_dir() or path.name.startswith((".", "__MACOSX")) or path.resolve() == output.resolve():
            continue
        if split := next((it for it, name in _SCAN_FOLDERS.items() if name.fullmatch(path.name.lower())), None):
            found |= {path: split} if any(path.iterdir()) else {}
        elif depth < _DEEPEST:
            found |= _scan_folders(path, output, depth + 1)
    return found


def _labels_beside(images: Path) -> Path | None:
    name = re.compile(re.sub("images?", "(mask|label)s?", re.escape(images.name.lower())))
    beside = (path for path in images.parent.iterdir() if path != images and name.fullmatch(path.name.lower()))
    return next((path for path in beside if path.is_dir() and any(path.iterdir())), None)
