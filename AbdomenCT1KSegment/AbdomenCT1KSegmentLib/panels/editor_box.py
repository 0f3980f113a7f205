"""Slicer's Segment Editor, embedded, with completion beside it."""

import slicer
from slicer.i18n import tr as _

from AbdomenCT1KLib.logic.scene import Node
from AbdomenCT1KLib.panels.actions import Actions
from AbdomenCT1KLib.panels.widgets import column, section
from AbdomenCT1KSegmentLib.panels.completion_box import CompletionBox

_UNDO_STEPS = 20
_SELECTION_SIGNALS = (
    "currentSegmentIDChanged(QString)",
    "segmentationNodeChanged(vtkMRMLSegmentationNode*)",
    "sourceVolumeNodeChanged(vtkMRMLVolumeNode*)",
)


class EditorBox:
    def __init__(self, actions: Actions) -> None:
        self._actions = actions
        self._session: object = None
        self._finding: object = None
        self.editor = slicer.qMRMLSegmentEditorWidget()
        self.editor.setMaximumNumberOfUndoStates(_UNDO_STEPS)
        self.editor.switchToSegmentationsButtonVisible = False
        self.editor.effectColumnCount = 3  # Keeps the brush size in sight on a laptop.
        self.editor.setEffectNameOrder(["Click", *self.editor.effectNameOrder()])
        self._use_own_settings()
        self.editor.setMRMLScene(slicer.mrmlScene)
        self.completion_box = CompletionBox(self.editor.mrmlSegmentEditorNode, self.editor.saveStateForUndo)
        self.completion_section = section(_("Complete from drawn slices"), collapsed=True)
        column(self.completion_box.widget, inside=self.completion_section)
        for signal in _SELECTION_SIGNALS:
            self.editor.connect(signal, lambda _selected: self.completion_box.follow_editor())
        actions.listeners.append(lambda _name: self._follow_case())
        actions.listeners.append(lambda _name: self._follow_finding())
        actions.before_saving.append(self.completion_box.settle_preview)
        self._follow_case()
        self._follow_finding()

    def _use_own_settings(self) -> None:
        """The settings node is its own, so that the Segment Editor module keeps whatever it was editing."""
        node = slicer.mrmlScene.GetSingletonNode("AbdomenCT1K", "vtkMRMLSegmentEditorNode")
        if node is None:
            node = slicer.vtkMRMLSegmentEditorNode()
            node.SetSingletonTag("AbdomenCT1K")
            node = slicer.mrmlScene.AddNode(node)
        self.editor.setMRMLSegmentEditorNode(node)

    def edit(self, volume_node: Node, segmentation_node: Node) -> None:
        self.editor.setSegmentationNode(segmentation_node)
        self.editor.setSourceVolumeNode(volume_node)
        self.completion_box.follow_editor()

    def leave_scene(self) -> None:
        """Slicer crashes if an effect still watches the views while the scene closes."""
        self.editor.setActiveEffect(None)
        self.edit(None, None)
        self.editor.removeViewObservations()

    def enter(self) -> None:
        self.editor.installKeyboardShortcuts()
        self.editor.updateWidgetFromMRML()

    def exit(self) -> None:
        self.editor.setActiveEffect(None)
        self.editor.uninstallKeyboardShortcuts()
        self.editor.removeViewObservations()

    def _follow_finding(self) -> None:
        """So that the first stroke corrects the suspect organ."""
        finding, session = self._actions.finding, self._actions.workspace.session
        if finding is not self._finding:
            self._finding = finding
            if finding and session:
                self.editor.setCurrentSegmentID(session.nodes.segment_id(finding.organ))

    def _follow_case(self) -> None:
        session = self._actions.workspace.session
        if session is self._session:
            return
        self._session = session
        # With a case open, strokes can only go to its labels: any other segmentation would not be saved.
        self.editor.segmentationNodeSelectorVisible = self.editor.sourceVolumeNodeSelectorVisible = session is None
        if session:
            session.save_undo = self.editor.saveStateForUndo
            self.edit(session.nodes.volume_node, session.nodes.segmentation_node)
        else:
            self.edit(None, None)
