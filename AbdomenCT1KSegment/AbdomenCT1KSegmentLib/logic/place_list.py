"""The places to check in one segmentation node: which are still offered, which were seen, and which is shown."""

import math

import numpy as np

from abdomenct.core.drawing import Drawing, Segment
from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.patches import overlap, relative, shape_of
from abdomenct.core.resampling import Box, whole_box
from abdomenct.core.scheme import NOT_ANNOTATED, LabelScheme, load_scheme
from abdomenct.core.volume import Array, Volume
from abdomenct.project.project import Case
from abdomenct.screening.places.place import Place
from abdomenct.screening.places.search import Found
from AbdomenCT1KLib.logic.scene import Node, check_same_transform, ijk_to_local, node_to_world, volume_from_node
from AbdomenCT1KLib.logic.segments import edit_stamp, read_drawing, write_count
from AbdomenCT1KLib.logic.work import ThreadJob
from AbdomenCT1KSegmentLib.logic.place_search import remembered_draft, start_search

_LEAST_WATCHED_MM, _SAME_PLACE_MM = 10.0, 15.0
_EDITED_SHARE = 0.25  # Less may be the edge of another place's repair, which must not dismiss a place unseen.


class PlaceList:
    """Call ``poll`` often. ``started`` is a search of these very labels that is under way::

    places.wait()
    place = places.step(+1)
    """

    def __init__(
        self, volume_node: Node, segmentation_node: Node, case: Case | None = None, started: ThreadJob | None = None
    ) -> None:
        check_same_transform(volume_node, segmentation_node)
        self.volume_node, self.segmentation_node, self._case = volume_node, segmentation_node, case
        self.scan = Volume(volume_from_node(volume_node).voxels_kji, ijk_to_local(volume_node))
        self.offered: list[Place] = []
        self._seen: list[Place] = []
        self._serious: Found | None = None  # Every one so far, and the labels in which the first was found.
        self._search(started)

    def _search_again(self) -> None:
        """A look at a serious place does not vouch for what an edit has left of it, so that counts as unseen."""
        self._seen = [seen for seen in self._seen if not any(_is_same(seen, place) for place in self.edited_serious)]
        self._search()
        self.wait()

    def _search(self, started: ThreadJob | None = None) -> None:
        node = self.segmentation_node
        self._searched_stamp, self._writes = edit_stamp(node), write_count(node)
        self._followed_stamp: object = None
        self._at: Place | None = None
        self._ranked: list[Place] | None = None  # Those that an earlier search has shown come first.
        self.offered = []
        if started and self._case:
            self.scheme, self._job = self._case.project.scheme, started
            return
        drawing, draft = self.drawing(), remembered_draft(node)
        self.scheme = self._case.project.scheme if self._case else draft.scheme if draft else _likeliest_scheme(drawing)
        labels = self.scan.with_voxels(self.labels_in(drawing))
        uncertainty = draft.uncertainty if draft else None
        self._job = start_search(self.scan, labels, self.scheme, uncertainty, self._case, self._serious)

    @property
    def is_searching(self) -> bool:
        return self._job.state == "running"

    @property
    def problem(self) -> str:
        return " ".join(self._job.errors)

    @property
    def is_edited(self) -> bool:
        """Since the search."""
        return edit_stamp(self.segmentation_node) != self._searched_stamp

    @property
    def current(self) -> Place | None:
        return self._at if self._at in self.offered else None

    @property
    def unseen(self) -> list[Place]:
        return [place for place in self.offered if not self._is_seen(place)]

    @property
    def edited_serious(self) -> list[Place]:
        """Only a new search tells what is left of these."""
        return [place for place in self._ranked or () if place.is_serious and place not in self.offered]

    def poll(self) -> bool:
        """Whether anything has changed. Labels that were replaced, as by a draft, are searched anew."""
        if write_count(self.segmentation_node) != self._writes:
            self._job.abandon()
            self._seen, self._serious = [], None
            self._search()
            return True
        if self._job.poll() == "running" or (stamp := edit_stamp(self.segmentation_node)) == self._followed_stamp:
            return False
        self._followed_stamp = stamp
        found: Found | None = self._job.value
        if found and self._ranked is None:
            self._ranked = sorted(found.places, key=lambda place: not self._is_seen(place))
            if serious := [place for place in found.places if place.is_serious]:
                so_far = self._serious or Found([], found.labels)
                self._serious = Found(so_far.places + serious, so_far.labels)
        self.offered = list(self._ranked or ())
        if found and self.offered and self.is_edited:
            drawing = self.drawing()
            self.offered = [place for place in self.offered if not self._was_edited(place, found.labels, drawing)]
        return True

    def wait(self) -> None:
        while self.poll() or self.is_searching:
            pass

    def close(self) -> None:
        self._job.abandon()

    def step(self, direction: int) -> Place | None:
        """None beyond either end, from where it starts over.

        Edited labels are searched for new places at the end, and at once if a serious place was edited.
        """
        self.wait()
        if self.current and not self._is_seen(self.current):
            return self.visit(self.current)  # It was only previewed.
        ranked = (self._ranked or [])[::direction]
        following = ranked[ranked.index(self._at) + 1 :] if self._at else ranked
        place = next((place for place in following if place in self.offered), None)
        if direction > 0 and self.is_edited and (place is None or self.edited_serious):
            self._search_again()
            place = next(iter(self.unseen), None)
        return self.visit(place)

    def unseen_serious(self) -> list[Place]:
        """It waits for the search. Once a place has been serious, any edit or undo takes a new one."""
        self.wait()
        if self._serious and self.is_edited:
            self._search_again()
        if self.problem:
            raise AbdomenCTError(self.problem)
        return [place for place in self.unseen if place.is_serious]

    def preview(self, place: Place) -> None:
        """Makes it the current one, though nobody has asked for it, and so perhaps nobody looks."""
        self._at = place

    def visit(self, place: Place | None) -> Place | None:
        self._at = place
        self._seen += [place] if place else []
        return place

    def world_ras(self, local_ras: tuple[float, float, float]) -> list[float]:
        return list((node_to_world(self.volume_node) @ [*local_ras, 1])[:3])

    def segments_of(self, organ_name: str, drawing: Drawing) -> list[Segment]:
        organ = self.scheme.find(organ_name)
        segments = [segment for segment in drawing.segments if organ and segment.value_in(self.scheme) == organ.value]
        if not segments:
            raise AbdomenCTError(f"The {organ_name} has no segment; add one.")
        return sorted(segments, key=lambda segment: segment.style.name != organ_name)  # Its own before its lesion's.

    def drawing(self) -> Drawing:
        return read_drawing(self.segmentation_node, self.scan.ijk_to_ras, self.scan.voxels_kji.shape)

    def labels_in(self, drawing: Drawing, box: Box | None = None) -> Array:
        """Unlike a save, it asks nothing: of two segments the later shows, and unknown ones share a spare value."""
        box = box or whole_box(drawing.shape_kji)
        labels_kji = np.zeros(shape_of(box), np.uint8)
        spare = max({*range(1, NOT_ANNOTATED)} - {organ.value for organ in self.scheme.organs}, default=NOT_ANNOTATED)
        for segment in drawing.segments:
            layer = drawing.layers[segment.layer]
            if shared := overlap(layer.box, box):
                value = segment.value_in(self.scheme) or spare
                labels_kji[relative(shared, box)][layer.within(shared) == segment.style.value] = value
        return labels_kji

    def _is_seen(self, place: Place) -> bool:
        return any(_is_same(seen, place) for seen in self._seen)

    def _was_edited(self, place: Place, searched: Volume, drawing: Drawing) -> bool:
        box = place.box(searched, max(place.radius_mm, _LEAST_WATCHED_MM))
        changed_ml = np.count_nonzero(self.labels_in(drawing, box) != searched.voxels_kji[box]) * searched.voxel_ml
        return bool(changed_ml > (0 if self._is_seen(place) else _EDITED_SHARE * place.volume_ml))


def _is_same(first: Place, second: Place) -> bool:
    """In another search, a place may lie a little elsewhere."""
    is_near = math.dist(first.position_ras, second.position_ras) < _SAME_PLACE_MM
    return is_near and (first.organ, first.kind, first.is_serious) == (second.organ, second.kind, second.is_serious)


def _likeliest_scheme(drawing: Drawing) -> LabelScheme:
    """Of the shipped ones, that which tells most of the segments apart."""

    def organ_count(scheme: LabelScheme) -> int:
        return len({segment.value_in(scheme) for segment in drawing.segments} - {None})

    return max(load_scheme(), load_scheme("flare22"), key=organ_count)
