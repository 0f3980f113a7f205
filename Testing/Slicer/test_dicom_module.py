"""Volumes that Slicer's DICOM module loaded, and that its own tools then changed."""

import numpy as np
import slicer
from DICOMLib import DICOMUtils
from slicer_support import DATA, PanelTest, needs_data

from abdomenct import read_scan
from AbdomenCT1KLib.logic.scene import volume_from_node
from AbdomenCT1KSegmentLib.logic.loaded_scan import LoadedScan
from support import dicom


@needs_data
class DicomModuleTest(PanelTest):
    def load(self, images):
        paths = dicom.save(self.folder / "series", images)
        database = self.enterContext(DICOMUtils.TemporaryDICOMDatabase(str(self.folder / "database")))
        DICOMUtils.importDicom(str(paths[0].parent), database)
        DICOMUtils.loadSeriesByUID([images[0].SeriesInstanceUID])  # An uneven series also brings a transform.
        [volume_node] = slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode")
        return volume_node

    def test_a_cropped_volume_is_read_as_it_is_shown(self):
        volume_node = self.load(dicom.small_series(DATA))
        region = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLMarkupsROINode")
        cropping = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLCropVolumeParametersNode")
        cropping.SetInputVolumeNodeID(volume_node.GetID())
        cropping.SetROINodeID(region.GetID())
        cropping.SetVoxelBased(True)
        slicer.modules.cropvolume.logic().FitROIToInputVolume(cropping)
        region.SetSize(*np.multiply(region.GetSize(), 0.7))
        slicer.modules.cropvolume.logic().Apply(cropping)

        cropped_node = cropping.GetOutputVolumeNode()
        original, cropped = (LoadedScan(node).read() for node in (volume_node, cropped_node))
        self.assertTrue(original.is_on_node and cropped.is_on_node)
        self.assertLess(cropped.scan.voxels_kji.size, original.scan.voxels_kji.size)
        self.assertTrue(dicom.same(cropped.scan, volume_from_node(cropped_node)))

    def test_an_uneven_series_is_read_from_its_files(self):
        read = LoadedScan(self.load(dicom.uneven(dicom.small_series(DATA)))).read()
        self.assertTrue(dicom.same(read.scan, read_scan(self.folder / "series")))
