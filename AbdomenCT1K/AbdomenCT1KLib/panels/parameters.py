"""Keeps a panel's choices in its module's parameter node, where a saved scene and scripts find them.

Only lists, check boxes and numbers are kept. A path or a typed word could name a patient.
"""

from collections.abc import Mapping
from typing import Any

import qt
import slicer

from AbdomenCT1KLib.panels.widgets import on_change


class Parameters:
    """``controls`` are by their parameters' names. The choices outlast the closing of a scene."""

    def __init__(self, logic: Any, controls: Mapping[str, qt.QWidget]) -> None:
        self._logic, self._controls, self._is_copying = logic, controls, False
        on_change(controls.values(), self._write)
        node, scene = logic.getParameterNode(), slicer.mrmlScene  # A singleton, which a loaded scene copies into.
        self._observers = [
            (node, node.AddObserver("ModifiedEvent", self._read)),
            (scene, scene.AddObserver(scene.EndBatchProcessEvent, self._read)),
            (scene, scene.AddObserver(scene.EndCloseEvent, self._write)),
        ]
        self._read()

    def disconnect(self) -> None:
        for observed, tag in self._observers:
            observed.RemoveObserver(tag)

    def _read(self, *_event: Any) -> None:
        if self._is_copying or slicer.mrmlScene.IsBatchProcessing():
            return
        node, self._is_copying = self._logic.getParameterNode(), True
        try:
            for name, control in self._controls.items():
                if node.HasParameter(name):
                    _choose(control, node.GetParameter(name))
        finally:
            self._is_copying = False
        self._write()  # What this computer lacks, such as a colleague's model, was not taken.

    def _write(self, *_event: Any) -> None:
        if self._is_copying or slicer.mrmlScene.IsImporting():
            return
        node, self._is_copying = self._logic.getParameterNode(), True
        with slicer.util.NodeModify(node):
            for name, control in self._controls.items():
                node.SetParameter(name, _chosen(control))
        self._is_copying = False


def _chosen(control: qt.QWidget) -> str:
    if isinstance(control, qt.QComboBox):
        return str(control.currentData or "")
    return str(control.checked).lower() if isinstance(control, qt.QCheckBox) else str(control.value)


def _choose(control: qt.QWidget, value: str) -> None:
    if isinstance(control, qt.QComboBox):
        if (index := control.findData(value)) >= 0:
            control.currentIndex = index
    elif isinstance(control, qt.QCheckBox):
        control.checked = {"true": True, "false": False}.get(value.lower(), control.checked)
    elif value.replace(".", "", 1).isdecimal():
        control.value = type(control.value)(min(float(value), control.maximum))
