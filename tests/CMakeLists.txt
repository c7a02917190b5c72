# Each tests/FOLDER is one program, test_FOLDER, and each of its files one CTest test.
add_compile_definitions(_GNU_SOURCE)
if(CMAKE_CROSSCOMPILING)
  # Only the header is taken from this machine's Check; cross/ stands in for its library.
  find_path(check_headers check.h PATHS /usr/include /usr/local/include)
  if(check_headers)
    file(COPY ${check_headers}/check.h ${check_headers}/check_stdint.h DESTINATION check)
    add_library(check STATIC cross/check_runtime.c)
    target_include_directories(check SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR}/check)
    target_compile_options(check PRIVATE -Wno-unused-parameter)
    set(check_library check)
  endif()
else()
  find_package(PkgConfig)
  if(PkgConfig_FOUND)
    pkg_check_modules(check IMPORTED_TARGET check)
  endif()
  if(check_FOUND)
    set(check_library PkgConfig::check)
  endif()
endif()
if(NOT check_library)
  message(STATUS "Check is not installed, so the tests are not built")
  weft_leave_out("All but the examples' tests" "they need Check")
  return()
endif()

foreach(option FILE_FORMATS ONNX PROGRAMS INSTALL)
  if(NOT WEFT_${option})
    weft_leave_out("The tests that need WEFT_${option}" "it is OFF")
  endif()
endforeach()

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_support PUBLIC weft_static ${check_library} ${weft_dependencies})
target_link_options(test_support PUBLIC LINKER:--wrap=json_load_callback) # see support/sweep.c
# Rows of tables leave most of their fields to the defaults.
target_compile_options(test_support PUBLIC -Wno-missing-field-initializers)

# The op table's rows register themselves, so they are objects and not an archive.
file(GLOB row_sources CONFIGURE_DEPENDS ops/*.c ops/*/*.c)
list(FILTER row_sources EXCLUDE REGEX "/test_[^/]*$")
add_library(op_rows OBJECT ${row_sources})
target_link_libraries(op_rows PUBLIC test_support)

set(folders ${weft_folders})
if(TARGET weft_command AND NOT CMAKE_CROSSCOMPILING)
  list(APPEND folders tools)
endif()
if(WEFT_FILE_FORMATS AND NOT CMAKE_CROSSCOMPILING)
  list(APPEND folders faults golden threads)
endif()
foreach(folder ${folders})
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.c)
  if(folder STREQUAL ops) # which has a folder for each family
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS ops/*.c)
  endif()
  if(NOT WEFT_FILE_FORMATS)
    list(FILTER sources EXCLUDE REGEX "/test_(saved_rows|mutations).c$")
  endif()
  list(REMOVE_ITEM sources ${row_sources})
  if(NOT sources)
    continue()
  endif()
  add_executable(test_${folder} ${sources})
  target_link_libraries(test_${folder} PRIVATE test_support)
  list(FILTER sources INCLUDE REGEX "/test_[^/]*$")
  foreach(source ${sources})
    get_filename_component(suite ${source} NAME_WE)
    string(REGEX REPLACE "^test_" "" suite ${suite})
    add_test(NAME ${folder}/${suite} COMMAND test_${folder} ${suite})
    set_tests_properties(${folder}/${suite} PROPERTIES LABELS cpu TIMEOUT 600)
  endforeach()
endforeach()
target_link_libraries(test_ops PRIVATE op_rows)
file(GLOB public_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/weft/*.h)
set(list_defaults ${CMAKE_COMMAND} -DFOLDER=${PROJECT_SOURCE_DIR}/include/weft
                  -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/all_defaults.h
                  -P ${CMAKE_CURRENT_SOURCE_DIR}/graph/list_defaults.cmake)
execute_process(COMMAND ${list_defaults}) # for clang-tidy, which may run before any build
add_custom_command(OUTPUT all_defaults.h COMMAND ${list_defaults}
                   DEPENDS ${public_headers} graph/list_defaults.cmake)
target_sources(test_graph PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/all_defaults.h)
target_include_directories(test_graph PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(test_nn PRIVATE ${PROJECT_SOURCE_DIR}) # for bench/networks.h
set_source_files_properties(io/test_samples.c PROPERTIES COMPILE_DEFINITIONS
                            SAMPLE_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/io/samples")
if(TARGET test_tools)
  target_compile_definitions(test_tools PRIVATE COMMAND_PATH="$<TARGET_FILE:weft_command>")
  add_dependencies(test_tools weft_command)
  target_sources(test_tools PRIVATE onnx/model_file.c)
  add_test(NAME examples/fine_tune
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/examples/check_fine_tune $<TARGET_FILE:fine_tune>
                   $<TARGET_FILE:serve> $<TARGET_FILE:weft_command>)
endif()
# The longest starts first, so that the others run beside it.
set_tests_properties(ops/table PROPERTIES COST 100)

if(WEFT_INSTALL AND NOT CMAKE_CROSSCOMPILING AND NOT WEFT_SANITIZE)
  add_test(NAME install COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install/check_install
           ${PROJECT_BINARY_DIR} $<$<NOT:$<BOOL:${WEFT_FILE_FORMATS}>>:--without-file-formats>)
  set_tests_properties(install PROPERTIES LABELS install
                       ENVIRONMENT "CC=${CMAKE_C_COMPILER};CMAKE=${CMAKE_COMMAND}")
endif()

if(WEFT_FILE_FORMATS) # for abi/check_abi.py
  add_executable(graph_vocabulary abi/vocabulary.c)
  target_include_directories(graph_vocabulary PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(graph_vocabulary PRIVATE weft_static ${weft_dependencies})
endif()

include(fuzz/Fuzz.cmake)
include(cuda_sim/Simulator.cmake)
include(census/Census.cmake)
include(golden/Golden.cmake)
include(manual/Manual.cmake)
include(faults/Faults.cmake)
include(onnx/Onnx.cmake)
include(dist/Ranks.cmake)
include(abi/Modules.cmake)

# scripts/test leaves these out, to stay quick. Those of the CPU also run under the sanitizers.
set(slow_tests onnx/memory faults/memory cuda/strategies cuda/ops/conv/1 cuda/ops/norm_accuracy/1
    cuda/exec/recognition/1 cuda/nn/mixed_precision/1)
foreach(name ${slow_tests})
  if(TEST ${name})
    set_property(TEST ${name} APPEND PROPERTY LABELS slow)
  endif()
endforeach()
