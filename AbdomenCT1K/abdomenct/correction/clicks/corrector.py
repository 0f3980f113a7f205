"""Correcting the labels of one scan, click by click."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from abdomenct.core.errors import UsageError
from abdomenct.core.images import AnyImage, as_labels, as_volume
from abdomenct.core.patches import Patch, union
from abdomenct.core.resampling import Box, bounding_box, grown_box
from abdomenct.core.scheme import DEFAULT_SCHEME, NOT_ANNOTATED, LabelScheme, Organ, load_scheme
from abdomenct.core.slicewise import copy_of_labels
from abdomenct.core.volume import Array, GeometryError, Volume
from abdomenct.correction.clicks import lesions
from abdomenct.correction.clicks.network import ClickNetwork, Network
from abdomenct.correction.clicks.proposal import Prompt, connected_to, propose

Point = tuple[int, ...]
_LEAST_DIAMETER_VOXELS = 3  # A shorter stroke is a click by a hand that slipped.


@dataclass(frozen=True, eq=False)
class Change:
    """What one step did: ``labels.voxels_kji[box_kji]`` went from ``before_kji`` to ``after_kji``."""

    box_kji: Box
    before_kji: Array
    after_kji: Array
    voxel_ml: float

    @property
    def changed_kji(self) -> Array:
        return np.asarray(self.before_kji != self.after_kji)

    @property
    def volume_ml(self) -> float:
        return int(np.count_nonzero(self.changed_kji)) * self.voxel_ml


@dataclass(frozen=True)
class _Step:
    value: int
    inside: bool
    points_kji: Array
    change: Change


class Corrector:
    """Corrects labels by clicks and strokes, on a CPU. Use it from one thread at a time.

    >>> corrector = Corrector(scan, labels)
    >>> change = corrector.click("liver", (k, j, i), inside=True)
    >>> change.volume_ml, corrector.labels
    >>> corrector.undo()

    Without ``labels`` it starts from nothing. Voxels under the mask ``painted_kji`` never change. The corrector keeps
    that mask and not a copy, so a caller can add to it between clicks. ``model`` is a folder from ``train_clicks``;
    several correctors can instead share one loaded ``network``.

    A lesion takes its voxels from its organ, and gives them back. A stroke across one, from edge to edge, says its
    size. A click that names another of the organ's lesion labels, such as the uncertain one, relabels it whole.
    """

    def __init__(
        self,
        scan: AnyImage,
        labels: AnyImage | None = None,
        scheme: LabelScheme | str | Path = DEFAULT_SCHEME,
        *,
        painted_kji: Array | None = None,
        model: Path | str | None = None,
        network: Network | None = None,
    ) -> None:
        self.scheme = scheme if isinstance(scheme, LabelScheme) else load_scheme(scheme)
        scan = as_volume(scan, "The scan")
        shape = scan.voxels_kji.shape
        if painted_kji is not None and painted_kji.shape != shape:
            raise UsageError(f"The painted mask's size is {painted_kji.shape}; give it the scan's, {shape}.")
        self._scan, self._painted_kji = scan, painted_kji
        self._labels_kji = np.zeros(shape, np.uint8) if labels is None else _own_copy(labels, scan, self.scheme)
        self._network = network or ClickNetwork(model)
        self._steps: list[_Step] = []
        # By each lesion's value, its organ's, or 0 if that has none.
        values = {organ.name: organ.value for organ in self.scheme.organs}
        self._hosts = {organ.value: values.get(organ.lesion_of, 0) for organ in self.scheme.organs if organ.lesion_of}
        # The network sees every scan in one orientation. These are views, so they follow each change.
        self._turned_scan = scan.reoriented("RAS")
        self._turned_labels = scan.with_voxels(self._labels_kji).reoriented("RAS").voxels_kji
        self._to_turned_ijk = np.rint(np.linalg.solve(self._turned_scan.ijk_to_ras, scan.ijk_to_ras))

    @property
    def labels(self) -> Volume:
        """A copy, on the scan's grid. To follow the clicks, the ``Change`` that each returns is quicker."""
        return self._scan.with_voxels(copy_of_labels(self._labels_kji))

    def click(self, organ: str, point_kji: Sequence[float] | Array, inside: bool = True) -> Change:
        """Adds the region at a voxel to the organ, or with ``inside=False`` removes it."""
        return self.stroke(organ, [point_kji], inside)

    def stroke(self, organ: str, points_kji: Sequence[Sequence[float] | Array] | Array, inside: bool = True) -> Change:
        """The same for a line through the points, as one step. It passes over painted voxels."""
        value, inside = self._organ(organ).value, bool(inside)
        points = _line_through(self._checked(points_kji))
        is_wrong = self._is_wrong(self._labels_kji[tuple(points.T)], value, inside)
        if self._painted_kji is not None:
            is_free = ~(is_wrong & self._painted_kji[tuple(points.T)].astype(bool))
            if is_wrong.any() and not (is_wrong & is_free).any():
                raise UsageError("A click does not change what was painted by hand; paint or erase there instead.")
            points, is_wrong = points[is_free], is_wrong[is_free]
        is_lesion, under = inside and value in self._hosts, int(self._labels_kji[*points[0]])
        if is_lesion and len(points) >= _LEAST_DIAMETER_VOXELS:
            change = self._drawn_across(value, points)
        elif is_lesion and is_wrong[0] and self._hosts.get(under) == self._hosts[value]:
            lesion = lesions.lesion_at(self._labels_kji, tuple(points[0]))
            change = self._applied(lesion.box, lesion.values & ~self._is_painted(lesion.box), np.uint8(value))
        elif is_wrong.any():
            change = self._change(value, inside, points, points[is_wrong])
        else:
            box = tuple(slice(int(index), int(index) + 1) for index in points[0])
            change = Change(box, self._labels_kji[box].copy(), self._labels_kji[box].copy(), self._scan.voxel_ml)
        self._labels_kji[change.box_kji] = change.after_kji
        self._steps.append(_Step(value, inside, points, change))
        return change

    def undo(self) -> Change | None:
        """Takes back the last click or stroke. None if there is none left."""
        if not self._steps:
            return None
        change = self._steps.pop().change
        self._labels_kji[change.box_kji] = change.before_kji
        return Change(change.box_kji, change.after_kji, change.before_kji, change.voxel_ml)

    def _organ(self, name: str) -> Organ:
        if organ := self.scheme.find(name):
            return organ
        names = ", ".join(organ.name for organ in self.scheme.organs)
        raise UsageError(f"'{name}' is no organ of the scheme {self.scheme.name}; name one of {names}.")

    def _checked(self, points_kji: object) -> Array:
        try:
            points = np.rint(np.asarray(points_kji, float))
        except (TypeError, ValueError):
            points = np.empty(0)
        if points.ndim != 2 or points.shape[1] != 3 or not len(points):
            raise UsageError(f"{points_kji} does not name voxels; give each as three indices (k, j, i).")
        for point in points:
            if not ((point >= 0) & (point < self._labels_kji.shape)).all():
                indices = ", ".join(f"{index:.0f}" for index in point)
                raise UsageError(f"The voxel ({indices}) is outside the scan, whose size is {self._labels_kji.shape}.")
        return np.asarray(points, int)

    def _lesions_of(self, value: int) -> tuple[int, ...]:
        return tuple(lesion for lesion, host in self._hosts.items() if host == value)

    def _is_wrong(self, labels: Array, value: int, inside: bool) -> Array:
        """A click on an organ neither takes its lesions nor removes them."""
        return np.asarray(~np.isin(labels, (value, *self._lesions_of(value))) if inside else labels == value)

    def _is_painted(self, box: Box) -> Array:
        painted = self._painted_kji
        return np.zeros(self._labels_kji[box].shape, bool) if painted is None else np.asarray(painted[box] != 0)

    def _is_other_lesion(self, value: int, box: Box) -> Array:
        return np.isin(self._labels_kji[box], [lesion for lesion in self._hosts if lesion != value])

    def _drawn_across(self, value: int, points: Array) -> Change:
        """It replaces the lesion that a click has just made there, whose size was only a guess."""
        scan, said, last = self._scan, self._said(), self._steps[-1] if self._steps else None
        drawn = Patch(
            *lesions.across(scan.voxels_kji, self._labels_kji, scan.spacing_kji_mm, points, self._hosts[value])
        )
        guess = None
        if last and (last.value, last.inside, len(last.points_kji)) == (value, True, 1):
            made = Patch(last.change.box_kji, last.change.changed_kji)
            guess = made if (_mask_of(points, made.box) & made.values).any() else None
        box = union([drawn.box, guess.box if guess else None]) or drawn.box
        labels, seeds = self._labels_kji[box], _mask_of(points, box)
        refused = _mask_of([point for (organ, point), side in said.items() if organ == value and not side], box)
        wanted = connected_to(seeds, drawn.within(box, False) & ~refused) & ~self._is_other_lesion(value, box)
        changed = wanted & (labels != value)
        if guess:
            changed |= guess.within(box, False) & ~wanted & (labels == value)
        after = np.where(wanted, np.uint8(value), self._former_owners(value, box, said, points[0]))
        return self._applied(box, changed & ~self._is_painted(box), after)

    def _applied(self, box: Box, changed: Array, after: Array | np.uint8) -> Change:
        tight = bounding_box(changed) or (slice(0, 1),) * 3
        after = np.where(changed, after, self._labels_kji[box])[tight]
        box = tuple(slice(a.start + b.start, a.start + b.stop) for a, b in zip(box, tight, strict=True))
        return Change(box, self._labels_kji[box].copy(), after, self._scan.voxel_ml)

    def _said(self) -> dict[tuple[int, Point], bool]:
        """Whether the user last put a voxel inside an organ or outside, by the organ's value and the voxel."""
        said: dict[tuple[int, Point], bool] = {}
        values = {step.value for step in self._steps}
        for step in self._steps:
            for point in map(tuple, step.points_kji.tolist()):
                said |= {(value, point): False for value in values if step.inside and said.get((value, point))}
                said[step.value, point] = step.inside
        return said

    def _change(self, value: int, inside: bool, points: Array, wrong_points: Array) -> Change:
        said = self._said()
        said_inside = [point for (organ, point), side in said.items() if side and organ == value]
        claimed = [point for (organ, point), side in said.items() if side and organ != value]
        said_outside = [point for (organ, point), side in said.items() if not side and organ == value] + claimed
        turned = (
            _moved(np.reshape(group, (-1, 3)), self._to_turned_ijk) for group in (points, said_inside, said_outside)
        )
        scan = self._turned_scan
        newest, kept, refused = turned

        def added(turned_box: Box) -> Array:
            mask = self._added_by_clicks(value, self._box_turned_back(turned_box))[0]
            return Volume(mask, self._scan.ijk_to_ras).reoriented("RAS").voxels_kji

        labels = self._turned_labels
        prompt = Prompt(
            scan.voxels_kji,
            labels,
            scan.spacing_kji_mm,
            value,
            inside,
            newest,
            kept,
            refused,
            added,
            self._lesions_of(value),
        )
        box, wanted = self._turned_back(*propose(self._network, prompt))
        free = wanted & self._is_wrong(self._labels_kji[box], value, inside)
        free &= ~_mask_of(said_outside if inside else said_inside, box)
        free &= ~self._is_painted(box)
        if inside and self._hosts:  # Only a click on a lesion itself relabels it.
            free &= ~self._is_other_lesion(value, box) | (self._labels_kji[box] == self._labels_kji[*wrong_points[0]])
        seeds, spacing_mm = _mask_of(wrong_points, box), self._scan.spacing_kji_mm
        changed = connected_to(seeds, free)
        host = self._hosts.get(value) if inside else None
        if host is not None and lesions.has_overrun(self._labels_kji, spacing_mm, box, changed, host):
            changed = connected_to(seeds, free & lesions.around(wrong_points[0], spacing_mm, box))
        after = np.uint8(value) if inside else self._former_owners(value, box, said, wrong_points[0])
        return self._applied(box, changed, after)

    def _added_by_clicks(self, value: int, box: Box) -> tuple[Array, Array]:
        """The voxels that earlier clicks gave to the organ, and what they were before."""
        shape = [part.stop - part.start for part in box]
        added, owners = np.zeros(shape, bool), np.zeros(shape, np.uint8)
        for change in (step.change for step in self._steps if step.inside and step.value == value):
            here, there = _overlap(box, change.box_kji), _overlap(change.box_kji, box)
            taken = (change.before_kji[there] != value) & (change.after_kji[there] == value)
            added[here] |= taken
            np.copyto(owners[here], change.before_kji[there], where=taken)
        return added, owners

    def _former_owners(self, value: int, box: Box, said: dict[tuple[int, Point], bool], point: Array) -> Array:
        """What an earlier click took from another organ goes back to it, so that removing leaves no hole there.

        The rest of the lesion at ``point`` goes to its organ, if it lies in that.
        """
        added, owners = self._added_by_clicks(value, box)
        if (host := self._hosts.get(value)) and self._labels_kji[*point] == value:
            lesion = lesions.lesion_at(self._labels_kji, tuple(point))
            around = grown_box(lesion.box, np.ones(3), self._labels_kji.shape)
            if lesions.touches(lesion.within(around, False), self._labels_kji[around] == host):
                owners[~added | np.isin(owners, self._lesions_of(host))] = host
        for owner in {organ for organ, _ in said}:
            refused = [point for (organ, point), side in said.items() if organ == owner and not side]
            owners[_mask_of(refused, box) & (owners == owner)] = 0
        owners[owners == NOT_ANNOTATED] = 0
        return owners

    def _turned_back(self, box: Box, mask: Array) -> tuple[Box, Array]:
        mask = Volume(mask, self._turned_scan.ijk_to_ras).reoriented(self._scan.orientation).voxels_kji
        return self._box_turned_back(box), mask

    def _box_turned_back(self, box: Box) -> Box:
        corners = np.array([[part.start for part in box], [part.stop - 1 for part in box]])
        low, high = np.sort(_moved(corners, np.linalg.inv(self._to_turned_ijk)), axis=0).tolist()
        return tuple(slice(start, last + 1) for start, last in zip(low, high, strict=True))


def _own_copy(labels: AnyImage, scan: Volume, scheme: LabelScheme) -> Array:
    try:
        return copy_of_labels(as_labels(labels, scheme, "The draft").aligned_to(scan).voxels_kji)
    except GeometryError as error:
        raise UsageError(f"The draft does not fit the scan: {error}; give the labels of this scan.") from error


def _line_through(points: Array) -> Array:
    parts = (np.linspace(start, end, np.abs(end - start).max() + 1) for start, end in itertools.pairwise(points))
    return np.unique(np.rint(np.vstack([points, *parts])).astype(int), axis=0)


def _moved(points_kji: Array, matrix_ijk: Array) -> Array:
    return np.asarray(np.rint(points_kji[:, ::-1] @ matrix_ijk[:3, :3].T + matrix_ijk[:3, 3]).astype(int)[:, ::-1])


def _mask_of(points: ArrayLike, box: Box) -> Array:
    mask = np.zeros([part.stop - part.start for part in box], bool)
    indices = np.reshape(points, (-1, 3)).astype(int) - [part.start for part in box]
    mask[tuple(indices[((indices >= 0) & (indices < mask.shape)).all(axis=1)].T)] = True
    return mask


def _overlap(box: Box, other: Box) -> Box:
    """The part of ``box`` that ``other`` shares, counted from the corner of ``box``."""
    return tuple(
        slice(max(0, b.start - a.start), max(0, min(a.stop, b.stop) - a.start)) for a, b in zip(box, other, strict=True)
    )
