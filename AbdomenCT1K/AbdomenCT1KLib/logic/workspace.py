"""The open project and the open case, which all the modules share."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from abdomenct.core.errors import AbdomenCTError, describe
from abdomenct.inference.requests import DraftSettings
from abdomenct.project.claims import ClaimedError
from abdomenct.project.current_model import ProjectModel, current_model
from abdomenct.project.project import current_person, open_project
from abdomenct.project.readings import note_unblinded, to_open
from abdomenct.project.revisions import State
from abdomenct.project.standing import EXCLUDED, Need
from abdomenct.project.worklist import Worklist
from AbdomenCT1KLib.logic.engine import Engine
from AbdomenCT1KLib.logic.job import ProcessJob
from AbdomenCT1KLib.logic.loaded_case import LoadedCase
from AbdomenCT1KLib.logic.project_jobs import start_drafting
from AbdomenCT1KLib.logic.scene import Scene
from AbdomenCT1KLib.logic.session import Session
from AbdomenCT1KLib.logic.work import ThreadJob

_DRAFT_AHEAD = 3
_LABELLING = (Need.RETURNED, Need.OWN, Need.UNASSIGNED)


class Workspace:
    """Nothing happens in the background except in ``tick``::

    workspace = Workspace(scene)
    workspace.open_project("study")
    workspace.resume().save(State.SUBMITTED)
    workspace.go_on()
    """

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.worklist: Worklist | None = None
        self.session: Session | None = None
        self.draft_ahead: Callable[[], tuple[DraftSettings, Engine] | None] = lambda: None
        self.on_case_changed: Callable[[str | None], None] = lambda _name: None  # None stands for every case.
        self.notice = ""  # What came of going on, if not just the next case.
        self.drafting_problem = ""
        self._reading: tuple[str, ThreadJob] | None = None
        self._drafting: ProcessJob | None = None
        self._being_drafted: list[str] = []
        self._drafts_seen = 0
        self._steps_through_list = False  # Whether Next was used last, and not Submit. It says what to read ahead.
        self._unopenable: set[str] = set()
        self._tried_drafting: set[str] = set()
        self._draft_warnings: dict[str, str] = {}
        self._overruled: ProjectModel | None = None

    @property
    def problem(self) -> str:
        """A warning to show now; empty if there is none."""
        if session := self.session:
            warning = self._draft_warnings.get(session.case.name, "") if session.state == State.DRAFTED else ""
            return session.problem or warning or self.drafting_problem
        return self.drafting_problem

    @property
    def is_drafting_open_case(self) -> bool:
        return bool(self._drafting and self.session and self.session.case.name in self._being_drafted)

    @property
    def read_ahead(self) -> LoadedCase | None:
        """The case that is likely to be opened next, once it has been read."""
        return self._reading[1].value if self._reading else None

    @property
    def project_model(self) -> ProjectModel | None:
        """Read anew each time, since a colleague may have changed it."""
        return current_model(self.worklist.project) if self.worklist else None

    def overrule_model(self, is_overruled: bool = True) -> None:
        """The user's own model then drafts, until the project is closed or gets another model."""
        self._overruled = self.project_model if is_overruled else None

    def draft_settings(self, own: DraftSettings) -> DraftSettings:
        """For the project's cases."""
        if (model := self.project_model) is None or model == self._overruled:
            return own
        return replace(own, model=model.name_or_folder(self.needed_worklist().project))

    def open_project(self, folder: Path | str, person: str = "") -> Worklist:
        project = open_project(folder)
        self.close()
        self.worklist = Worklist(project, person.strip() or current_person())
        return self.worklist

    def follow_scheme(self) -> None:
        """Takes up a label scheme that was changed elsewhere. The open case keeps its own until it is opened again."""
        worklist = self.needed_worklist()
        if worklist.project.schemes.is_outdated:
            self._take_read_ahead("")
            worklist.project = open_project(worklist.project.folder)
            worklist.refresh()
            self.on_case_changed(None)

    def open_case(self, name: str, as_rater: bool = True) -> Session:
        """The case that was open is saved and closed, but only once the new one has been read.

        One of its raters gets their own reading. Once all have finished, ``as_rater=False`` gives them the consensus.
        """
        worklist = self.needed_worklist()
        if self.session and self.session.case.name == name:
            self.close_case()
        self.follow_scheme()
        case = worklist.project.case(name)
        if reason := case.damage() or (case := to_open(case, worklist.person, as_rater)).damage():
            self.refresh_case(name)
            raise AbdomenCTError(reason)
        claim = None
        with suppress(OSError):  # A project that is read-only or full can still be looked at.
            claim = case.claim(worklist.person)
        try:
            loaded = LoadedCase.read(case, self._take_read_ahead(name))
            self.close_case()
        except BaseException:
            if claim:
                claim.release()
            raise
        note_unblinded(case, worklist.person)
        self.session = Session(self.scene, loaded, worklist.person, claim)
        self.notice = ""
        worklist.move_to(name)
        self.refresh_case(name)
        self._work_ahead()
        return self.session

    def resume(self) -> Session:
        """Opens the case at which this person stopped, or else one of theirs, or else the next."""
        worklist = self.needed_worklist()
        if worklist.current in worklist.rows and worklist.standings[worklist.current].state != EXCLUDED:
            with suppress(ClaimedError):
                return self.open_case(worklist.current)
        is_shared_out = any(standing.assigned for standing in worklist.standings.values())
        return self._open_needing(_LABELLING if is_shared_out else _LABELLING[:2]) or self.step(+1)

    def go_on(self, as_reviewer: bool = False) -> Session | None:
        """Opens a case that needs this person: one to review, or else one returned to them, theirs, or nobody's.

        With none, the open case stays, and ``notice`` says so.
        """
        worklist, self._steps_through_list, self.notice = self.needed_worklist(), False, ""
        needs, failed_earlier = self._reviewing if as_reviewer else _LABELLING, set(self._unopenable)
        for name in () if as_reviewer else worklist.judged_since_read():
            self.refresh_case(name)
        if session := self._open_needing(needs):
            return session
        worklist.refresh()  # Others may have submitted or assigned cases since it was read.
        self.on_case_changed(None)
        self._unopenable -= failed_earlier  # Their share may be back.
        if session := self._open_needing(needs):
            return session
        among = "free case" if len(worklist.shown) == len(worklist.rows) else "free case in the filtered worklist"
        self.notice = f"No other {among} {'awaits review' if as_reviewer else 'needs you'}. {self.notice}".strip()
        return None

    def step(self, direction: int) -> Session:
        """Opens the next or the previous case that is not excluded, and that nobody else has open."""
        worklist, self._steps_through_list = self.needed_worklist(), True
        for name in worklist.following(direction):
            worklist.refresh_case(name)
            if worklist.standings[name].state == EXCLUDED:
                self.on_case_changed(name)
                continue
            try:
                return self.open_case(name)
            except ClaimedError:
                self.refresh_case(name)
            except AbdomenCTError:
                worklist.current = name  # A case that cannot be opened must not block the rest.
                raise
        raise AbdomenCTError(f"The worklist shows no {'later' if direction > 0 else 'earlier'} case that is free.")

    def refresh_case(self, name: str) -> None:
        self.needed_worklist().refresh_case(name)
        self.on_case_changed(name)

    def close_case(self) -> None:
        if session := self.session:
            session.close()
            self.session = None
            self.refresh_case(session.case.name)

    def close(self) -> None:
        self.close_case()
        if self._drafting:
            self._drafting.cancel()
        self._take_read_ahead("")
        self.worklist, self._drafting, self.drafting_problem = None, None, ""
        self._tried_drafting, self._draft_warnings, self._overruled = set(), {}, None
        self._unopenable, self._steps_through_list, self.notice = set(), False, ""
        self.on_case_changed("")

    def tick(self) -> None:
        if self.session and not self.session.nodes.is_in_scene:  # The user deleted one of its nodes.
            self.close_case()
        if self.session:
            self.session.tick()
        if self._reading:
            self._reading[1].poll()
        if self._drafting:
            self._follow_drafting(self._drafting)

    def needed_worklist(self) -> Worklist:
        if self.worklist is None:
            raise AbdomenCTError("No project is open; open or create one in the AbdomenCT-1K module.")
        return self.worklist

    @property
    def _reviewing(self) -> tuple[Need, ...]:
        """A person's own cases come up for review only if the open one is theirs too, as when they work alone."""
        return (Need.REVIEW, Need.OWN_REVIEW) if self.session and self.session.is_own_work else (Need.REVIEW,)

    def _needing(self, needs: tuple[Need, ...]) -> Iterator[str]:
        return (name for name in self.needed_worklist().needing(needs) if name not in self._unopenable)

    def _open_needing(self, needs: tuple[Need, ...]) -> Session | None:
        worklist, passed_over = self.needed_worklist(), ""
        for name in self._needing(needs):
            need_when_read = worklist.need_of(name)
            self.refresh_case(name)
            if worklist.need_of(name) not in needs[: needs.index(need_when_read) + 1]:
                continue
            try:
                session = self.open_case(name)
            except ClaimedError:
                continue
            except AbdomenCTError as error:  # It must not come first again after every case.
                self._unopenable.add(name)
                self.notice = passed_over = f"{name} cannot be opened, and is passed over. {error}"
                continue
            self.notice = passed_over
            return session
        return None

    def _upcoming(self) -> Iterator[str]:
        """The cases that this person is likely to open next."""
        worklist = self.needed_worklist()
        if self._steps_through_list:
            return worklist.following()
        session = self.session
        is_reviewing = session and not session.is_reading and (session.state == State.SUBMITTED or session.consensus)
        needing = self._needing(self._reviewing if is_reviewing else _LABELLING)
        first = next(needing, None)
        return itertools.chain([first], needing) if first else worklist.following()

    def _read_ahead(self, name: str, earlier: LoadedCase | None = None) -> None:
        project, person = self.needed_worklist().project, self.needed_worklist().person
        self._reading = name, ThreadJob(lambda _progress: LoadedCase.read(to_open(project.case(name), person), earlier))

    def _take_read_ahead(self, name: str) -> LoadedCase | None:
        reading, self._reading = self._reading, None
        if reading and reading[0] == name and reading[1].wait() == "done":
            return reading[1].value  # type: ignore[no-any-return]
        return None  # A read of another case ends by itself; one that failed is repeated for its error.

    def _work_ahead(self) -> None:
        worklist = self.needed_worklist()
        upcoming = list(itertools.islice(self._upcoming(), _DRAFT_AHEAD))
        if upcoming and not self._reading:
            self._read_ahead(upcoming[0])
        unlabelled = [
            name
            for name in (worklist.current, *upcoming)
            if worklist.rows[name]["State"] == State.UNLABELLED
            and name not in self._tried_drafting
            and not worklist.standings[name].readings.active
        ]
        can_write = self.session and self.session.claim
        if unlabelled and can_write and not self._drafting and (choice := self.draft_ahead()):
            try:
                settings, engine = self.draft_settings(choice[0]), choice[1]
            except (AbdomenCTError, OSError) as error:  # The case must open all the same.
                self.drafting_problem = f"Drafting ahead failed: {describe(error)}"
                return
            if engine.is_set_up and settings.is_installed:  # No download starts unasked.
                self._tried_drafting.update(unlabelled)
                engine = engine.run_by(worklist.person)
                self._drafting = start_drafting(worklist.project.folder, settings, engine, unlabelled)
                self._drafts_seen, self._being_drafted = 0, unlabelled

    def _follow_drafting(self, job: ProcessJob) -> None:
        running = job.poll() == "running"
        arrived, self._drafts_seen = job.results[self._drafts_seen :], len(job.results)
        for name in [result["case"] for result in arrived if "case" in result]:
            self._draft_warnings[name], session = " ".join(job.case_warnings.get(name, ())), self.session
            if session and session.case.name == name and not (session.revision or session.is_modified):
                if session.case.project.schemes.is_outdated:  # The draft is in the new scheme.
                    self.open_case(name)
                else:
                    session.reload()
            if self._reading and self._reading[0] == name:  # It was read without its draft.
                self._read_ahead(name, self.read_ahead)
            self.refresh_case(name)
        if not running:
            self._drafting = None
            self.drafting_problem = f"Drafting ahead failed: {job.errors[0]}" if job.errors else ""
            if self.session:
                self._work_ahead()
            self.on_case_changed("")
