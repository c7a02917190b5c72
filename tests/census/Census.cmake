# cuda_census counts what a step of one of the benchmark's workloads does on the simulator.
if(NOT TARGET weft_cuda_sim OR NOT WEFT_FILE_FORMATS OR NOT WEFT_PROGRAMS)
  return()
endif()
set(workloads training norms recurrent by_hand_cells stream_conv random)
list(TRANSFORM workloads REPLACE ".+" "${PROJECT_SOURCE_DIR}/bench/\\0.c")
add_executable(cuda_census census/main.c census/census.c ${workloads}
               ${PROJECT_SOURCE_DIR}/examples/common/small_gpt.c
               ${PROJECT_SOURCE_DIR}/examples/common/flags.c
               $<TARGET_OBJECTS:weft_distributed_objects>)
target_include_directories(cuda_census PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/examples)
target_compile_definitions(cuda_census PRIVATE MODULE_PATH="$<TARGET_FILE:weft_cuda_sim>")
target_link_libraries(cuda_census PRIVATE weft_static cuda_sim ${weft_dependencies} ${weft_mpi})
add_dependencies(cuda_census weft_cuda_sim)

weft_add_simulated_test(cuda/census 1 cuda_census --check ${CMAKE_CURRENT_LIST_DIR}/limits.txt)
