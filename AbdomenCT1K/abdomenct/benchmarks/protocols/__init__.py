"""Each benchmark's protocol, as the models that it trains. Steps that two methods share have one name."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from abdomenct.benchmarks.cases import BenchmarkCase, Role, matches, split_patients
from abdomenct.benchmarks.catalogue import IMPROVED
from abdomenct.benchmarks.experiments import Candidate
from abdomenct.benchmarks.labelling import AddOrgan, Complete, KeepStable, SubsampleSlices
from abdomenct.benchmarks.settings import Settings
from abdomenct.benchmarks.splits import organ_named
from abdomenct.core.errors import UsageError
from abdomenct.core.scheme import LabelScheme, Organ
from abdomenct.core.volume import Volume
from abdomenct.jobs.step import LabelStep
from abdomenct.training.predict_step import Predict
from abdomenct.training.presets import Preset
from abdomenct.training.steps import Example, Prepare, Train

# The paper lets a student of 1,000 epochs go on to 1,100, under nnU-Net's polynomial decay.
_FINE_TUNING_EPOCH_SHARE, _FINE_TUNING_RATE_SHARE = 0.1, (1 - 1000 / 1100) ** 0.9
_HELD_OUT_SHARE = 0.2
_DENSEST_COMPLETED = 0.05  # With more slices, completing them and training in 3D scored below the 2D baseline.


@dataclass(frozen=True)
class Protocols:
    roles: list[Role]
    scheme: LabelScheme
    settings: Settings
    preset: Preset
    seed: int

    def candidates(self, benchmark: str, method: str) -> list[Candidate]:
        protocol = {
            "full": self._full,
            "semi": self._semi,
            "weak": self._weak,
            "continual": self._continual,
            "cross-centre": self._cross_centre,
        }[benchmark]
        return list(protocol(method == IMPROVED))

    def _full(self, _improved: bool) -> Iterator[Candidate]:
        for role in self._roles("train"):
            title = role.name or "all cases"
            yield self._tested(title, self._train(title, _labelled(role.members)))

    def _semi(self, improved: bool) -> Iterator[Candidate]:
        (labelled,), subtasks = self._roles("labelled"), self._roles("unlabelled")
        lower = self._train("lower bound", _labelled(labelled.members))
        yield self._tested("lower bound", lower)
        for subtask in subtasks:
            yield from self._rounds(lower, labelled, subtask, improved)
        hidden = {it.name: it for role in subtasks for it in role.members if it.annotates(self.scheme.organs)}
        if hidden:
            upper = self._tested(
                "upper bound", self._train("upper bound", _labelled([*labelled.members, *hidden.values()]))
            )
            lacking = {it.name for role in subtasks for it in role.members} - hidden.keys()
            caveat = f"The students also learn from {len(lacking)} scans that have no labels for this bound to use."
            yield replace(upper, caveats=(caveat,) if lacking else ())

    def _rounds(self, teacher: Train, labelled: Role, unlabelled: Role, improved: bool) -> Iterator[Candidate]:
        cases, earlier = tuple(member.unlabelled for member in unlabelled.members), None
        short = replace(self.preset, epochs=math.ceil(_FINE_TUNING_EPOCH_SHARE * self.preset.epochs))
        # Nothing has changed between rounds before the second, so the first is the baseline's.
        for number in range(1, max(self.settings.rounds, 1 + improved) + 1):
            stem = _title(unlabelled, f"round {number}")
            title = _improved(stem, improved and number > 1)
            pseudo = Predict(f"Pseudo-label {_improved(stem, improved and number > 2)}", self.scheme, teacher, cases)
            labels: LabelStep = pseudo
            if improved and earlier:
                labels = KeepStable(f"Filter {title}", self.scheme, cases, earlier, pseudo)
            student = self._train(title, [*_labelled(labelled.members), *_made(unlabelled.members, labels)])
            names = tuple(member.name for member in labelled.members)
            teacher = Train(
                f"Fine-tune {title}", student.prepared, short, names, student, _FINE_TUNING_RATE_SHARE, self.seed
            )
            earlier = pseudo
            yield self._tested(title, teacher)

    def _weak(self, improved: bool) -> Iterator[Candidate]:
        for role in self._roles("train"):
            is_sparse = role.members[0].sparseness != "whole"  # Then all are.
            shares = {f"{it:g}% of slices": it / 100 for it in self.settings.percent_of_slices}
            for name, share in ({"annotated slices": 1.0} if is_sparse else shares).items():
                title = _title(role, name)
                sparse = SubsampleSlices(
                    f"Keep {title}", self.scheme, tuple(member.pinned for member in role.members), share
                )
                flat = self._train(title, _made(role.members, sparse), configuration="2d")
                if not improved:
                    yield replace(self._tested(title, flat), with_crf=True)
                if not improved or (share > _DENSEST_COMPLETED and not is_sparse):
                    continue
                cases = tuple(member.unlabelled for member in role.members)
                draft = Predict(f"Draft {title}", self.scheme, flat, cases, with_log_odds=True)
                whole = Complete(f"Complete {title}", self.scheme, cases, sparse, draft)
                yield self._tested(_improved(title), self._train(_improved(title), _made(role.members, whole)))

    def _continual(self, improved: bool) -> Iterator[Candidate]:
        organs: list[Organ] = []
        previous = None
        for number, stage in enumerate(self._roles("stage"), 1):
            organs.append(organ_named(stage.name, self.scheme, stage.title))
            if not any((_labels(member).voxels_kji == organs[-1].value).any() for member in stage.members):
                raise UsageError(
                    f"No labels of the role {stage.title} hold the {stage.name} (value {organs[-1].value}); add them "
                    "to a project with --label-values, or select other cases."
                )
            stem, scheme = f"stage {number} {stage.name}", replace(self.scheme, organs=tuple(organs))
            title, examples = _improved(stem, improved and number > 1), _labelled(stage.members)
            if previous:
                name, cases = _improved(stem, improved and number > 2), tuple(it.pinned for it in stage.members)
                old = Predict(f"Pseudo-label {name}", previous.prepared.scheme, previous, cases)
                examples = _made(stage.members, AddOrgan(f"Merge the labels of {name}", scheme, cases, old))
            previous = self._train(title, examples, scheme, start_from=previous if improved else None)
            yield self._tested(title, previous)

    def _cross_centre(self, _improved: bool) -> Iterator[Candidate]:
        sources = self._roles("source")
        for source in sources:
            if whole := [member for member in source.members if member.annotates(self.scheme.organs)]:
                title, others = f"all organs from {source.name}", [it for it in sources if it is not source]
                yield Candidate(title, self._train(title, _labelled(whole)), self.scheme, others)
        for organ, source in self._single_organs(sources):
            annotated = {it.name: tuple(case for case in it.members if case.annotates([organ])) for it in sources}
            held_out, rest = split_patients(annotated[source.name], _HELD_OUT_SHARE, self.seed)
            annotated[source.name] = tuple(held_out)
            if rest:
                title, scheme = f"{organ.name} from {source.name}", replace(self.scheme, organs=(organ,))
                tests = [replace(it, members=annotated[it.name]) for it in sources if annotated[it.name]]
                yield Candidate(title, self._train(title, _labelled(rest), scheme), scheme, tests)

    def _single_organs(self, sources: list[Role]) -> Iterator[tuple[Organ, Role]]:
        asked = self.settings.single_organs
        for name, patterns in ({it.name: ["*"] for it in self.scheme.organs} if asked is None else asked).items():
            organ = organ_named(name, self.scheme, "single_organs")
            if unknown := [it for it in patterns if not any(matches(source.name, it) for source in sources)]:
                choices = ", ".join(source.name for source in sources)
                raise UsageError(f"'{unknown[0]}' in single_organs is no source; choose from {choices}.")
            yield from ((organ, source) for source in sources if any(matches(source.name, it) for it in patterns))

    def _roles(self, kind: str) -> list[Role]:
        return [role for role in self.roles if role.kind == kind]

    def _tested(self, title: str, model: Train) -> Candidate:
        return Candidate(title, model, model.prepared.scheme, self._roles("test"))

    def _train(
        self,
        title: str,
        examples: list[Example],
        scheme: LabelScheme | None = None,
        configuration: str = "3d_fullres",
        start_from: Train | None = None,
    ) -> Train:
        plans_from = start_from.prepared if start_from else None
        prepared = Prepare(
            f"Prepare {title}", tuple(examples), scheme or self.scheme, self.preset, configuration, plans_from
        )
        return Train(f"Train {title}", prepared, self.preset, start_from=start_from, seed=self.seed)


def _labelled(members: Iterable[BenchmarkCase]) -> list[Example]:
    return [Example(member.pinned) for member in members]


def _made(members: Iterable[BenchmarkCase], labels: LabelStep) -> list[Example]:
    return [Example(member.unlabelled, labels) for member in members]


def _labels(member: BenchmarkCase) -> Volume:
    return member.case.history.labels(member.pinned.revision)


def _title(role: Role, name: str) -> str:
    return f"{role.name} {name}".strip()


def _improved(title: str, is_improved: bool = True) -> str:
    return f"{title} ({IMPROVED})" if is_improved else title
