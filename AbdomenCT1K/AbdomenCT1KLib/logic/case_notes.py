"""The notes on the open case, and which of them is shown."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.scheme import name_key
from abdomenct.correction.completion.sparse import plane_axis
from abdomenct.project.notes import CaseNote, notes_of, review_notes, write_note
from abdomenct.project.project import Case
from abdomenct.project.revisions import Revision
from abdomenct.project.team_records import Note, PointRas, Removal
from AbdomenCT1KLib.logic.case_scene import CaseScene


@dataclass(frozen=True)
class NotePlace:
    point_ras: PointRas  # In the scan's own coordinates, whatever transform it is shown under.
    organ: str = ""
    is_pointed_at: bool = True  # Otherwise it is just where the three slices in view cross.


class CaseNotes:
    def __init__(self, case: Case, person: str, nodes: CaseScene, revisions: Callable[[], list[Revision]]) -> None:
        self._case, self._person, self._nodes, self._revisions = case, person, nodes, revisions
        self.all: list[CaseNote] = []
        self.index = 0

    @property
    def shown(self) -> CaseNote | None:
        return self.all[self.index] if self.all else None

    @property
    def for_sending_back(self) -> list[Note]:
        """Those that this person has left since the case was submitted."""
        stored = [listed.note for listed in self.all if listed.note.identifier]
        return sorted(review_notes(stored, self._person, self._revisions()), key=lambda note: note.time)

    def refresh(self) -> None:
        with suppress(AbdomenCTError, OSError):  # The share may be gone, which the case bar says.
            self.all, self.index = notes_of(self._case, self._revisions()), 0

    def step(self) -> None:
        self.index = (self.index + 1) % max(1, len(self.all))

    def add(self, text: str, place: NotePlace) -> None:
        number = max((revision.number for revision in self._revisions()), default=0)
        note = write_note(self._case, self._person, text, number, place.point_ras, place.organ, place.is_pointed_at)
        self.refresh()
        self.index = next((index for index, listed in enumerate(self.all) if listed.note == note), 0)

    def remove(self, note: Note) -> None:
        self._case.records.add(Removal(note.identifier, author=self._person))
        self.refresh()

    def slice_of(self, point_ras: PointRas) -> int:
        """The axial one, counted as in the scan's file and in a screening's findings."""
        return self._voxel_kji(point_ras)[plane_axis(self._nodes.scan, "axial")]

    def organ_at(self, point_ras: PointRas) -> str:
        with suppress(AbdomenCTError):  # Segments that overlap, or are no organ's, name none.
            value = self._nodes.labels()[0].voxels_kji[self._voxel_kji(point_ras)]
            return next((organ.name for organ in self._nodes.scheme.organs if organ.value == value), "")
        return ""

    def organ_named_in(self, text: str) -> str:
        """Empty unless the text names exactly one."""
        words = name_key(text)
        named = [organ.name for organ in self._nodes.scheme.organs if any(key <= words for key in organ.name_keys)]
        return named[0] if len(named) == 1 else ""

    def _voxel_kji(self, point_ras: PointRas) -> tuple[int, ...]:
        scan = self._nodes.scan
        voxel_kji = np.rint(np.linalg.solve(scan.ijk_to_ras, [*point_ras, 1])[2::-1])
        return tuple(voxel_kji.clip(0, np.subtract(scan.voxels_kji.shape, 1)).astype(int).tolist())
