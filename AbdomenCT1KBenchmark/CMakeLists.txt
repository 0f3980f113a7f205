set(MODULE_NAME AbdomenCT1KBenchmark)

# A file that is not listed is not shipped. Testing/test_packaging.py keeps these lists equal to the tree.
set(MODULE_PYTHON_SCRIPTS
  AbdomenCT1KBenchmark.py
  AbdomenCT1KBenchmarkLib/__init__.py
  AbdomenCT1KBenchmarkLib/batch.py
  AbdomenCT1KBenchmarkLib/logic/__init__.py
  AbdomenCT1KBenchmarkLib/logic/commands.py
  AbdomenCT1KBenchmarkLib/logic/compared_case.py
  AbdomenCT1KBenchmarkLib/logic/evaluating.py
  AbdomenCT1KBenchmarkLib/logic/keeper.py
  AbdomenCT1KBenchmarkLib/logic/launch.py
  AbdomenCT1KBenchmarkLib/logic/results.py
  AbdomenCT1KBenchmarkLib/logic/self_test.py
  AbdomenCT1KBenchmarkLib/logic/starting.py
  AbdomenCT1KBenchmarkLib/logic/viewer.py
  AbdomenCT1KBenchmarkLib/logic/vocabulary.py
  AbdomenCT1KBenchmarkLib/logic/watching.py
  AbdomenCT1KBenchmarkLib/panels/__init__.py
  AbdomenCT1KBenchmarkLib/panels/benchmark_form.py
  AbdomenCT1KBenchmarkLib/panels/evaluation_form.py
  AbdomenCT1KBenchmarkLib/panels/fields.py
  AbdomenCT1KBenchmarkLib/panels/pages.py
  AbdomenCT1KBenchmarkLib/panels/plots.py
  AbdomenCT1KBenchmarkLib/panels/results_box.py
  AbdomenCT1KBenchmarkLib/panels/runs_box.py
  AbdomenCT1KBenchmarkLib/panels/training_form.py
  )

set(MODULE_PYTHON_RESOURCES
  Resources/Icons/AbdomenCT1KBenchmark.png
  )

slicerMacroBuildScriptedModule(
  NAME ${MODULE_NAME}
  SCRIPTS ${MODULE_PYTHON_SCRIPTS}
  RESOURCES ${MODULE_PYTHON_RESOURCES}
  WITH_GENERIC_TESTS
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT ${MODULE_NAME}.py)
endif()
