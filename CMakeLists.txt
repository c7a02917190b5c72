cmake_minimum_required(VERSION 3.16)

project(weft LANGUAGES C DESCRIPTION "A computation-graph engine with autodiff")

# Given to project(), the version would also become that of a parent that has none.
file(STRINGS include/weft/base.h version_lines REGEX "^#define WEFT_VERSION_")
string(REGEX MATCHALL "[0-9]+" version_parts "${version_lines}")
list(JOIN version_parts . PROJECT_VERSION)
list(GET version_parts 0 PROJECT_VERSION_MAJOR)

set(is_top_level OFF)
if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(is_top_level ON)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
  endif()
endif()

option(WEFT_FILE_FORMATS "Read and write files; needs Jansson, PCRE2 and zlib" ON)
option(WEFT_ONNX "With the file formats, import and export ONNX; needs protobuf-c" ON)
option(WEFT_THREADS "Start threads; without them the library needs no thread library" ON)
option(WEFT_PROGRAMS "Build the examples, tools and benchmark" ${is_top_level})
option(WEFT_TESTS "Build the tests, where Check is installed" ${is_top_level})
option(WEFT_INSTALL "Add rules to install Weft" ${is_top_level})
option(WEFT_WERROR "Treat warnings as errors" OFF)
option(WEFT_EMULATE_AVX512 "For tests: compile the 16-lane kernels for AVX2" OFF)
option(WEFT_FUZZ "For scripts/fuzz: link the fuzz targets with libFuzzer; needs Clang" OFF)
set(WEFT_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined")

include(cmake/Flags.cmake)
include(cmake/Extras.cmake)
include(cmake/Platform.cmake)
include(cmake/Library.cmake)
include(cmake/Cuda.cmake)
include(cmake/Distributed.cmake)

if(WEFT_TESTS)
  enable_testing() # before any folder adds a test
endif()

if(WEFT_PROGRAMS)
  foreach(folder examples bench tools)
    add_subdirectory(${folder})
  endforeach()
endif()

if(WEFT_TESTS)
  add_subdirectory(tests)
endif()

if(WEFT_INSTALL)
  include(cmake/Install.cmake)
  if(is_top_level)
    include(cmake/Packages.cmake)
  endif()
else() # a parent builds only the libraries that it links
  set_target_properties(weft weft_static weft_distributed weft_distributed_objects
                        PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
