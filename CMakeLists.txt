cmake_minimum_required(VERSION 3.28.0...3.28.0 FATAL_ERROR)

project(AbdomenCT1K)

# The Extensions Index reads these lines as text, so the addresses must be written out before it is submitted there.
set(EXTENSION_HOMEPAGE "" CACHE STRING "Where the extension's repository is published")
set(EXTENSION_ICONURL "${EXTENSION_HOMEPAGE}/raw/main/Resources/AbdomenCT1K.png")
set(EXTENSION_SCREENSHOTURLS "${EXTENSION_HOMEPAGE}/raw/main/Resources/segment.png ${EXTENSION_HOMEPAGE}/raw/main/Resources/review.png ${EXTENSION_HOMEPAGE}/raw/main/Resources/benchmark.png")
set(EXTENSION_CATEGORY "Segmentation")
set(EXTENSION_CONTRIBUTORS "The AbdomenCT-1K for 3D Slicer developers")
set(EXTENSION_DESCRIPTION "Outline the liver, kidneys, spleen and pancreas in CT with nnU-Net, then correct, review and score the outlines and train models on them. For research only.")
set(EXTENSION_DEPENDS "NA")
set(EXTENSION_LICENSE_FILE ${CMAKE_CURRENT_SOURCE_DIR}/LICENSE.txt)
set(EXTENSION_README_FILE ${CMAKE_CURRENT_SOURCE_DIR}/README.md)

if(EXTENSION_HOMEPAGE)
  configure_file(Resources/AbdomenCT1K.json.in AbdomenCT1K.json @ONLY NEWLINE_STYLE LF)
endif()

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

# Ships every file in a module's folder.
macro(abdomenct_build_module MODULE_NAME)
  file(GLOB_RECURSE scripts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.py)
  file(GLOB_RECURSE resources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
  list(FILTER resources EXCLUDE REGEX "[.]pyc?$|(^|/)[.]|^CMakeLists[.]txt$")
  slicerMacroBuildScriptedModule(NAME ${MODULE_NAME} SCRIPTS ${scripts} RESOURCES ${resources} WITH_GENERIC_TESTS)
  if(BUILD_TESTING)
    slicer_add_python_unittest(SCRIPT ${MODULE_NAME}.py)
  endif()
endmacro()

add_subdirectory(AbdomenCT1K)
add_subdirectory(AbdomenCT1KSegment)
add_subdirectory(AbdomenCT1KBenchmark)

install(FILES LICENSE.txt DESTINATION ${Slicer_INSTALL_THIRDPARTY_SHARE_DIR} COMPONENT RuntimeLibraries)

set(ABDOMENCT_PYTHON "" CACHE FILEPATH "An engine's Python, with which ctest also runs Testing/Slicer")
if(BUILD_TESTING AND ABDOMENCT_PYTHON)
  # Not slicer_add_python_test, whose --testing never reaches the event loop.
  add_test(NAME py_panels COMMAND ${Slicer_LAUNCHER_EXECUTABLE} --no-splash --disable-settings --ignore-slicerrc
    --additional-module-paths ${CMAKE_BINARY_DIR}/${Slicer_QTSCRIPTEDMODULES_LIB_DIR}
    --python-script ${CMAKE_CURRENT_SOURCE_DIR}/Testing/Slicer/run_tests.py
    )
  set_tests_properties(py_panels PROPERTIES RUN_SERIAL TRUE TIMEOUT 3600 ENVIRONMENT
    "ABDOMENCT_PYTHON=${ABDOMENCT_PYTHON};ABDOMENCT_HOME=${CMAKE_BINARY_DIR}/home;ABDOMENCT_MIRROR=file:///no-downloads"
    )
endif()

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
