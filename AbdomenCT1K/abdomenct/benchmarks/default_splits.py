"""The roles that no settings file names, from the columns ``split``, ``source``, ``phase`` and ``subtask``."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from abdomenct.benchmarks.cases import BenchmarkCase, Role, split_patients
from abdomenct.core.files.names import cell_key
from abdomenct.core.scheme import LabelScheme, Organ, name_key

_TEST_SHARE, _LABELLED_SHARE = 0.2, 0.25


@dataclass(frozen=True)
class Deriving:
    benchmark: str
    members: list[BenchmarkCase]
    scheme: LabelScheme
    seed: int
    taken: list[Role]  # The roles that are settled already.

    def roles(self, kind: str) -> list[Role]:
        return {
            "test": self._test,
            "train": self._train,
            "labelled": self._labelled,
            "unlabelled": self._unlabelled,
            "stage": self._stages,
            "source": self._sources,
        }[kind]()

    @property
    def _has_split(self) -> bool:
        return any(member.split for member in self.members)

    @property
    def _free(self) -> list[BenchmarkCase]:
        taken = {member.name for role in self.taken for member in role.members}
        # A split that the user wrote is never mended in silence: its leaks stop the run.
        tested = {
            it.patient for role in self.taken if role.kind == "test" and not self._has_split for it in role.members
        }
        return [member for member in self.members if member.name not in taken and member.patient not in tested]

    @property
    def _pool(self) -> list[BenchmarkCase]:
        return [it for it in self._free if it.revision and it.split == ("train" if self._has_split else "")]

    @property
    def _pool_text(self) -> str:
        return "split is train" if self._has_split else "the other labelled cases"

    def _test(self) -> list[Role]:
        if self._has_split:
            return [Role("test", "", tuple(it for it in self.members if it.split == "test"), "split is test")]
        trained = {member.patient for role in self.taken for member in role.members}
        held_out, _ = split_patients((it for it in self._pool if it.patient not in trained), _TEST_SHARE, self.seed)
        return [Role("test", "", tuple(held_out), "a fifth of the patients, as there is no split")]

    def _train(self) -> list[Role]:
        pool, why = self._pool, self._pool_text
        if subtasks := _grouped(pool, "subtask"):
            return [Role("train", name, cases, f"{why}, subtask is {name}") for name, cases in subtasks.items()]
        whole = [member for member in pool if member.annotates(self.scheme.organs)]
        for column in ("phase", "source") if self.benchmark == "full" else ():
            if len(groups := _grouped(whole, column)) > 1:
                commonest = max(groups, key=lambda name: len(groups[name]))
                return [
                    Role("train", f"one {column}", groups[commonest], f"{why}, {column} is {commonest}"),
                    Role("train", f"mixed {column}s", tuple(pool), why),
                ]
        return [Role("train", "", tuple(pool), why)]

    @property
    def _without_labels(self) -> list[BenchmarkCase]:
        # A case that is simply not listed in the table may be anyone's test case.
        splits = ("train", "unlabelled") if self._has_split else ("",)
        return [it for it in self._free if it.split in splits and (it.split == "unlabelled" or not it.revision)]

    def _labelled(self) -> list[Role]:
        if self._without_labels or any(role.kind == "unlabelled" for role in self.taken):
            # Downloaded subtasks each hold a copy of the labelled cases.
            once = {member.scan_fingerprint: member for member in reversed(self._pool)}
            return [Role("labelled", "", tuple(it for it in self._pool if it in once.values()), self._pool_text)]
        kept, _ = split_patients(self._pool, _LABELLED_SHARE, self.seed)
        return [Role("labelled", "", tuple(kept), "a quarter of the training patients, as none is unlabelled")]

    def _unlabelled(self) -> list[Role]:
        if not (members := self._without_labels):
            return [Role("unlabelled", "", tuple(self._pool), "the other training cases, with their labels hidden")]
        groups = _grouped(members, "subtask") or {"": tuple(members)}
        return [Role("unlabelled", name, cases, "no finished labels") for name, cases in groups.items()]

    def _stages(self) -> list[Role]:
        pool, organs = self._pool, self.scheme.organs
        stages: dict[Organ, list[BenchmarkCase]] = {organ: [] for organ in organs}
        for name, cases in _grouped(pool, "subtask").items():
            if len(named := [organ for organ in organs if name_key(organ.name) <= name_key(name)]) == 1:
                stages[named[0]] += cases
        why = "subtask names the organ"
        if not all(stages.values()):
            by_source = _grouped(pool, "source")
            stages, why = self._dealt(by_source.values()), "whole sources, dealt to the stages"
            if not all(stages.values()) or sum(map(len, stages.values())) < len(pool):
                patients = defaultdict(list)
                for member in pool:
                    patients[member.patient].append(member)
                stages, why = self._dealt(map(tuple, patients.values())), "patients, dealt to the stages"
        return [Role("stage", organ.name, tuple(it), f"{self._pool_text}; {why}") for organ, it in stages.items()]

    def _dealt(self, groups: Iterable[tuple[BenchmarkCase, ...]]) -> dict[Organ, list[BenchmarkCase]]:
        """Each group goes to the emptiest stage whose organ it annotates, those with the least choice first."""
        stages: dict[Organ, list[BenchmarkCase]] = {organ: [] for organ in self.scheme.organs}
        choices = {group: [it for it in stages if any(case.annotates([it]) for case in group)] for group in groups}
        for group in sorted(choices, key=lambda group: (len(choices[group]), -len(group))):
            if choices[group]:
                min((stages[organ] for organ in choices[group]), key=len).extend(group)
        return stages

    def _sources(self) -> list[Role]:
        groups = _grouped([it for it in self.members if it.revision and it.split != "unlabelled"], "source")
        why = "the source column, where it has several labelled scans"
        return [Role("source", name, cases, why) for name, cases in groups.items() if len(cases) > 1]


def _grouped(members: list[BenchmarkCase], column: str) -> dict[str, tuple[BenchmarkCase, ...]]:
    """By the filled cells of a column. ``Portal`` and ``portal`` are one group."""
    groups = defaultdict(list)
    for member in members:
        groups[cell_key(member.cell(column))].append(member)
    return {group[0].cell(column): tuple(group) for key, group in sorted(groups.items()) if key}
