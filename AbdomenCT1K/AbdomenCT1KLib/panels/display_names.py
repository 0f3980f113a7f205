"""Translated names for the states, origins and headings that the engine stores."""

from slicer.i18n import tr as _

from abdomenct.project.revisions import Origin, State
from abdomenct.project.worklist import ASSIGNED_TO


def state_name(state: str) -> str:
    names = {
        State.UNLABELLED: _("unlabelled"),
        State.DRAFTED: _("drafted"),
        State.IN_PROGRESS: _("in progress"),
        State.SUBMITTED: _("submitted"),
        State.APPROVED: _("approved"),
        State.SENT_BACK: _("sent back"),
        "excluded": _("excluded"),
        "unreadable": _("unreadable"),
    }
    return str(names[state])


def origin_name(origin: Origin) -> str:
    return str({Origin.IMPORTED: _("imported"), Origin.MODEL: _("model"), Origin.EDITED: _("edited")}[origin])


def heading_name(heading: str) -> str:
    """A column of the cases table keeps its own heading."""
    names = {"Case": _("Case"), "State": _("State"), "By": _("By"), "Saved": _("Saved"), "Note": _("Note")}
    names[ASSIGNED_TO] = _("Assigned to")
    return str(names.get(heading, heading))
