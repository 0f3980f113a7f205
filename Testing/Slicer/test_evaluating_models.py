from slicer_support import PanelTest

from support.screening import abdomen, project_of


class EvaluatingModelsTest(PanelTest):
    def test_a_model_is_scored_on_a_split_of_the_project_and_its_case_is_viewed(self):
        pages = self.open_panel("AbdomenCT1KBenchmark").pages
        form, results = pages.evaluation, pages.results
        self.addCleanup(results.close_case)
        self.addCleanup(form.kind_selector.setCurrentIndex, 0)
        cases = {name: abdomen(seed, step=2) for seed, name in enumerate("ab")}
        pages.project_edit.currentPath = str(project_of(self.folder, cases, "case,split\na,train\nb,test\n").folder)
        pages.tabs.show(form.widget)

        form.kind_selector.setCurrentIndex(1)
        self.assertEqual(form.split_selector.currentText, "test")
        self.assertFalse(form.edits["reference"].isVisible())
        form.model_selectors[0].setCurrentIndex(form.model_selectors[0].findText("starter"))
        self.assertIn(" starter -o ", form.command.edit.text)
        self.assertLessEqual(form.widget.sizeHint.height(), pages.benchmark.widget.sizeHint.height())
        self.screenshot("evaluating-models")
        form.start_button.click()
        self.wait_until(lambda: not form.job_view.busy, 900)

        self.assertEqual((results.case_table.rowCount, results.case_table.item(0, 0).text()), (1, "b"))
        self.assertGreater(float(results.case_table.item(0, 1).text()), 80)
        results.case_table.cellClicked(0, 0)
        self.wait_until(lambda: not results.job_view.busy)
        self.assertTrue(results.case_label.text.startswith("b, starter: "), results.case_label.text)

    def test_the_training_form_can_hold_nobody_out(self):
        pages = self.open_panel("AbdomenCT1KBenchmark").pages
        pages.project_edit.currentPath, form = str(self.folder), pages.training
        self.addCleanup(form.hold_out_box.setValue, -1)
        self.assertIsNone(form.request.hold_out)
        form.hold_out_box.value = 0
        self.assertIn("--hold-out=0", form.command.edit.text)
