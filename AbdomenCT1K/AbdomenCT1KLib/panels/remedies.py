"""The buttons that a failure offers. Each removes the cause, and then tries the work again."""

import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import qt
import slicer
from slicer.i18n import tr as _

from abdomenct.core.errors import UsageError
from abdomenct.models.catalogue import STARTER
from abdomenct.models.requests import AddModelRequest
from abdomenct.models.store import drafting_models
from AbdomenCT1KLib.logic.engine_setup import full_python, start_setup
from AbdomenCT1KLib.logic.failures import Cause
from AbdomenCT1KLib.logic.work import AsyncJob
from AbdomenCT1KLib.panels import settings
from AbdomenCT1KLib.panels.actions import shared_actions
from AbdomenCT1KLib.panels.notice import Remedy

Again = Callable[[], object]

_setups: weakref.WeakSet[AsyncJob] = weakref.WeakSet()


class Runner(Protocol):
    """A ``JobView``."""

    def run(
        self,
        start: Callable[[], AsyncJob],
        on_end: Callable[[AsyncJob], None] = ...,
        *,
        again: Again | None = ...,
        remedies: Callable[[Cause | None], list[Remedy]] = ...,
    ) -> None: ...


def retry(again: Again) -> Remedy:
    return Remedy(_("Retry"), _("Try the same again."), again)


def for_engine(cause: Cause | None, runner: Runner, again: Again) -> list[Remedy]:
    if cause == Cause.NO_ENGINE:
        is_full = settings.chosen_python() == full_python()
        text = _("Set up full engine (up to 3 GB)") if is_full else _("Set up engine (100 MB)")
        return [Remedy(text, _("Install it, once, and go on."), lambda: set_up_engine(runner, is_full, again))]
    if cause == Cause.LIGHT_ENGINE:
        tip = _("Download PyTorch and nnU-Net, once, and go on.")
        return [Remedy(_("Set up full engine (up to 3 GB)"), tip, lambda: set_up_engine(runner, True, again))]
    return []


def for_drafting_model(cause: Cause | None, runner: Runner, again: Again) -> list[Remedy]:
    """For work that drafts with the model of the settings."""

    def choose_file() -> None:
        if path := qt.QFileDialog.getOpenFileName(slicer.util.mainWindow(), _("Choose the model's zip")):
            add_model(runner, Path(path), again, again=choose_file)

    def use_built_in() -> None:
        _choose_model(STARTER)
        settings.set_setting(settings.LOCATOR, "")
        again()

    choices = [
        retry(again),
        Remedy(_("Choose a file..."), _("The model's zip, from the address under Details."), choose_file),
        Remedy(_("Use the built-in model"), _("It needs no download, and is less accurate."), use_built_in),
    ]
    return choices if cause == Cause.DOWNLOAD else []


def add_model(runner: Runner, path: Path, then: Again, name: str = "", again: Again | None = None) -> None:
    """Installs a zip or a folder, and chooses it. A file dialog cannot offer both, so a JSON file means its folder."""
    request = AddModelRequest(path.parent if path.suffix == ".json" else path, name=name.strip() or None)

    def choose(job: AsyncJob) -> None:
        if job.state == "done":
            if (added := job.results[-1]["name"]) in [model.name for model in drafting_models()]:
                _choose_model(added)
            then()

    runner.run(lambda: settings.current_engine().start(*request.arguments), choose, again=again)


def _choose_model(name: str) -> None:
    settings.set_setting(settings.MODEL, name)
    shared_actions().workspace.overrule_model()


def set_up_engine(runner: Runner, full: bool, then: Again, wheels: Path | None = None) -> None:
    def start() -> AsyncJob:
        if any(job.state == "running" for job in _setups):
            raise UsageError(_("The engine is being set up already; wait until that has ended."))
        _setups.add(job := start_setup(slicer.util.startupEnvironment(), full, wheels))
        return job

    def use(job: AsyncJob) -> None:
        if job.state == "done":
            settings.set_setting(settings.ENGINE_PYTHON, job.value)
            then()

    def choose_wheels() -> None:
        if folder := qt.QFileDialog.getExistingDirectory(slicer.util.mainWindow(), _("Choose the folder of wheels")):
            set_up_engine(runner, full, then, Path(folder))

    tip = _("For a computer with no network: a folder of wheels, as the manual describes.")
    choices = [
        retry(lambda: set_up_engine(runner, full, then, wheels)),
        Remedy(_("Install from a folder..."), tip, choose_wheels),
    ]
    runner.run(start, use, remedies=lambda _cause: choices)
