"""Slicer's Segment Editor, embedded."""

import slicer

from AbdomenCT1KLib.logic.scene import Node
from AbdomenCT1KLib.panels.actions import Actions

_UNDO_STEPS = 20


class EditorBox:
    def __init__(self, actions: Actions) -> None:
        self._actions = actions
        self._session: object = None
        self.editor = slicer.qMRMLSegmentEditorWidget()
        self.editor.setMaximumNumberOfUndoStates(_UNDO_STEPS)
        self.editor.switchToSegmentationsButtonVisible = False
        self.connect_to_scene()
        self.editor.setMRMLScene(slicer.mrmlScene)
        actions.listeners.append(lambda _name: self._follow_case())
        self._follow_case()

    def connect_to_scene(self) -> None:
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

    def enter(self) -> None:
        self.editor.installKeyboardShortcuts()
        self.editor.setupViewObservations()
        self.editor.updateWidgetFromMRML()

    def exit(self) -> None:
        self.editor.setActiveEffect(None)
        self.editor.uninstallKeyboardShortcuts()
        self.editor.removeViewObservations()

    def _follow_case(self) -> None:
        session = self._actions.desk.session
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
