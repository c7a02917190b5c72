add_compile_definitions(_GNU_SOURCE)
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(weft-bench ${sources})
target_include_directories(weft-bench PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(weft-bench PRIVATE example_common weft::distributed)
if(WIN32) # which looks for a DLL beside the program
  set_target_properties(weft-bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()

# The hand-written baselines get every advantage that their author's compiler would give them.
include(CheckCCompilerFlag)
check_c_compiler_flag(-march=native WEFT_HAS_MARCH_NATIVE)
set_source_files_properties(
  by_hand_cells.c by_hand_derivatives.c by_hand_derivatives_f64.c PROPERTIES COMPILE_OPTIONS
  "-O3;-ffast-math;-ffp-contract=fast;$<$<BOOL:${WEFT_HAS_MARCH_NATIVE}>:-march=native>")

if(NOT WIN32) # it compiles and loads the code that it generates
  add_executable(weft-bench-generated generated/main.c)
  target_include_directories(weft-bench-generated PRIVATE . ${PROJECT_SOURCE_DIR}/examples)
  target_link_libraries(weft-bench-generated PRIVATE example_common ${CMAKE_DL_LIBS})
endif()
