from slicer_support import PanelTest


class TrainingFormTest(PanelTest):
    def test_a_model_to_fine_tune_is_chosen_by_name(self):
        pages = self.open_panel("AbdomenCT1KBenchmark").pages
        form = pages.training
        pages.project_edit.currentPath = str(self.folder)
        pages.tabs.show(form.widget)
        self.addCleanup(form.start_selector.setEditText, "")
        self.assertTrue(form.start_selector.visible)

        form.start_selector.currentIndex = form.start_selector.findText("starter")

        self.wait_until(lambda: "--from=starter" in form.command.edit.text)
        self.assertNotIn("--preset", form.command.edit.text)
