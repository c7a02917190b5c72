# A C++ project that embeds Weft, and sees that nothing of it leaks out. check_embedding builds it.
cmake_minimum_required(VERSION 3.16)
project(parent CXX)
enable_testing()
add_compile_options(-ffast-math) # which must not reach Weft's kernels

function(describe_project result)
  set(text "")
  foreach(name CMAKE_BUILD_TYPE CMAKE_CXX_FLAGS CMAKE_C_STANDARD CMAKE_POSITION_INDEPENDENT_CODE
               CMAKE_PROJECT_VERSION BUILD_SHARED_LIBS BUILD_TESTING CPACK_GENERATOR)
    string(APPEND text " ${name}=${${name}}")
  endforeach()
  foreach(name COMPILE_OPTIONS COMPILE_DEFINITIONS INCLUDE_DIRECTORIES LINK_OPTIONS)
    get_directory_property(value ${name})
    string(APPEND text " ${name}=${value}")
  endforeach()
  set(${result} "${text}" PARENT_SCOPE)
endfunction()

describe_project(before)
include(FetchContent)
FetchContent_Declare(weft GIT_REPOSITORY ${REPOSITORY} GIT_TAG main)
FetchContent_MakeAvailable(weft)
describe_project(after)
if(NOT before STREQUAL after)
  message(FATAL_ERROR "Weft changed its parent from\n${before}\nto\n${after}")
endif()

add_executable(with_shared train.cc)
target_link_libraries(with_shared PRIVATE weft::weft)
add_executable(with_static train.cc)
target_link_libraries(with_static PRIVATE weft::weft_static)
