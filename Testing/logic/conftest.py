import os
import sys

import pytest
import slicer

from AbdomenCT1KLib.logic.engine import Engine
from AbdomenCT1KLib.logic.resident import stop_residents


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
    yield Engine(sys.executable, dict(os.environ))
    stop_residents()
