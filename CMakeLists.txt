cmake_minimum_required(VERSION 3.28.0...3.28.0 FATAL_ERROR)

project(AbdomenCT1K)

set(EXTENSION_HOMEPAGE "" CACHE STRING "Where the extension's repository is published")
set(EXTENSION_CONTRIBUTORS "The AbdomenCT-1K for 3D Slicer developers")
set(EXTENSION_DESCRIPTION "Build and test liver, kidney, spleen and pancreas segmentation in CT with nnU-Net.")
set(EXTENSION_ICONURL "${EXTENSION_HOMEPAGE}/raw/main/Resources/AbdomenCT1K.png")
set(EXTENSION_SCREENSHOTURLS "${EXTENSION_HOMEPAGE}/raw/main/Resources/segment.png")
set(EXTENSION_DEPENDS "NA")

configure_file(Resources/AbdomenCT1K.json.in AbdomenCT1K.json @ONLY)

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(AbdomenCT1K)
add_subdirectory(AbdomenCT1KSegment)
add_subdirectory(AbdomenCT1KBenchmark)

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
