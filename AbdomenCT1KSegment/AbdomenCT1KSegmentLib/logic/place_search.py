"""Looking for the places to check on a thread: in the segments as they are, or ahead in a project's next case."""

import uuid
from collections import OrderedDict
from dataclasses import dataclass, field

from abdomenct.core.files.uncertainty import Uncertainty
from abdomenct.core.hounsfield import with_air_for_nan
from abdomenct.core.progress import Progress
from abdomenct.core.scheme import LabelScheme, Organ
from abdomenct.core.volume import Volume
from abdomenct.project.project import Case
from abdomenct.project.revisions import Revision
from abdomenct.project.uncertainties import keep_uncertainty, kept_uncertainty
from abdomenct.screening.places.search import Found, places_to_check
from abdomenct.screening.verdicts import is_marked_right, label_digest
from AbdomenCT1KLib.logic.loaded_case import LoadedCase
from AbdomenCT1KLib.logic.scene import Node, as_shown
from AbdomenCT1KLib.logic.segments import draft_key, set_draft_key
from AbdomenCT1KLib.logic.session import Session
from AbdomenCT1KLib.logic.work import ThreadJob
from AbdomenCT1KLib.logic.workspace import Workspace

_REMEMBERED_DRAFTS = 5


@dataclass(frozen=True)
class DraftRecord:
    scheme: LabelScheme
    uncertainty: Uncertainty | None  # In the node's own coordinates.
    volumes_ml: dict[str, float] = field(default_factory=dict)  # An organ that no longer has its own was corrected.


_drafts: OrderedDict[str, DraftRecord] = OrderedDict()


def remember_draft(segmentation_node: Node, record: DraftRecord) -> None:
    """For as long as Slicer runs. A saved scene has no place for it."""
    set_draft_key(segmentation_node, key := uuid.uuid4().hex)
    _drafts[key] = record
    if len(_drafts) > _REMEMBERED_DRAFTS:
        _drafts.popitem(last=False)


def remembered_draft(segmentation_node: Node) -> DraftRecord | None:
    return _drafts.get(draft_key(segmentation_node))


def keep_uncertainty_once_saved(session: Session) -> None:
    """That of a draft made in this Slicer, since the case may be opened again in another."""

    def keep(revision: Revision) -> None:
        if (draft := remembered_draft(session.nodes.segmentation_node)) and draft.uncertainty:
            keep_uncertainty(session.case, revision, draft.uncertainty)
            session.on_stored = lambda _revision: None

    session.on_stored = keep


def start_search(
    scan: Volume,
    labels: Volume,
    scheme: LabelScheme,
    uncertainty: Uncertainty | None,
    case: Case | None,
    earlier: Found | None = None,
) -> ThreadJob:
    """The job's value is a ``Found``. A case adds its draft's uncertainty and its reviewers' verdicts."""

    def is_confirmed(organ: Organ | None) -> bool:
        if not (case and organ):
            return False
        return is_marked_right(case, organ, label_digest(organ.mask_in(labels.reoriented("RAS").voxels_kji)))

    def search(progress: Progress) -> Found:
        known = uncertainty or (kept_uncertainty(case) if case else None)
        places = places_to_check(with_air_for_nan(scan), labels, scheme, known, progress=progress, earlier=earlier)
        confirmed = {name for name in {place.organ for place in places} if is_confirmed(scheme.find(name))}
        return Found([place for place in places if place.organ not in confirmed], labels)

    return ThreadJob(search)


class SearchAhead:
    """Searches the case that the workspace has read ahead."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._search: tuple[LoadedCase, ThreadJob] | None = None

    @property
    def is_done(self) -> bool:
        return bool(self._search and self._search[1].state != "running")

    def poll(self) -> None:
        loaded = self._workspace.read_ahead
        if self._search and self._search[0] is not loaded:
            self.stop()
        if loaded and not self._search:
            scan, labels, case = as_shown(loaded.scan), as_shown(loaded.labels), loaded.case
            self._search = loaded, start_search(scan, labels, case.project.scheme, None, case)
        if self._search:
            self._search[1].poll()

    def take(self, session: Session) -> ThreadJob | None:
        """The search, perhaps still running, if it is of the labels that the session shows."""
        if self._search and self._search[0].labels is session.saved_labels and not session.is_modified:
            (_, job), self._search = self._search, None
            return job
        self.stop()
        return None

    def stop(self) -> None:
        if self._search:
            self._search[1].abandon()
        self._search = None
