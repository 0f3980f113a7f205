import os
import sys

import pytest
import slicer

from AbdomenCT1KLib.logic.engine import Engine


@pytest.fixture
def scene():
    scene = slicer.vtkMRMLScene()
    segmentations = slicer.vtkSlicerSegmentationsModuleLogic()  # Registers the conversion to surfaces.
    segmentations.SetMRMLScene(scene)
    yield scene
    segmentations.SetMRMLScene(None)
    scene.Clear(1)


@pytest.fixture
def engine():
    return Engine(sys.executable, dict(os.environ))
