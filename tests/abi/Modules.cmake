# The libraries refuse the modules of another version.
if(CMAKE_CROSSCOMPILING)
  return()
endif()
add_library(next_version_module MODULE abi/next_version_module.c)
target_include_directories(next_version_module PRIVATE ${PROJECT_SOURCE_DIR}/include
                                                       ${PROJECT_SOURCE_DIR}/src)
add_executable(ask_for_gpus abi/ask_for_gpus.c)
target_link_libraries(ask_for_gpus PRIVATE weft::distributed)

function(weft_add_module_test module)
  string(TOLOWER abi/${module}_module name)
  add_test(NAME ${name} COMMAND ${ARGN} $<TARGET_FILE:ask_for_gpus>)
  set(environment ${rank_environment} WEFT_${module}_MODULE=$<TARGET_FILE:next_version_module>)
  set_tests_properties(${name} PROPERTIES LABELS abi TIMEOUT 240 ENVIRONMENT "${environment}"
                                          PASS_REGULAR_EXPRESSION "is not the ${module} module")
endfunction()

weft_add_module_test(CUDA)
if(TEST dist/2_ranks) # so Ranks.cmake has set `launcher` and `rank_environment`
  weft_add_module_test(NCCL ${launcher} 2)
endif()
