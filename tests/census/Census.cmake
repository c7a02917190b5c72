# Programs that look at each kernel of a step of one of the benchmark's workloads.
if(NOT TARGET weft_cuda OR NOT WEFT_FILE_FORMATS OR NOT WEFT_PROGRAMS)
  return()
endif()
set(workloads training norms recurrent by_hand_cells stream_conv random)
list(TRANSFORM workloads REPLACE ".+" "${PROJECT_SOURCE_DIR}/bench/\\0.c")
add_library(watched_workloads STATIC EXCLUDE_FROM_ALL census/watch.c ${workloads}
            ${PROJECT_SOURCE_DIR}/examples/common/small_gpt.c
            ${PROJECT_SOURCE_DIR}/examples/common/flags.c
            $<TARGET_OBJECTS:weft_distributed_objects>)
target_include_directories(watched_workloads PUBLIC . ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src
                                                    ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(watched_workloads PUBLIC weft_static ${weft_dependencies} ${weft_mpi})

# cuda_kernel_times times them on a GPU.
add_executable(cuda_kernel_times census/kernel_times.c)
target_link_libraries(cuda_kernel_times PRIVATE watched_workloads CUDA::cudart_static)
if(NOT TARGET weft_cuda_sim)
  return()
endif()
add_executable(cuda_kernel_times_rehearsal EXCLUDE_FROM_ALL census/kernel_times.c)
target_link_libraries(cuda_kernel_times_rehearsal PRIVATE watched_workloads cuda_sim)

# cuda_census counts what they do on the simulator.
add_executable(cuda_census census/main.c census/census.c census/norms.c)
target_compile_definitions(cuda_census PRIVATE MODULE_PATH="$<TARGET_FILE:weft_cuda_sim>")
target_link_libraries(cuda_census PRIVATE watched_workloads cuda_sim)
add_dependencies(cuda_census weft_cuda_sim)

weft_add_simulated_test(cuda/census 1 cuda_census --check ${CMAKE_CURRENT_LIST_DIR}/limits.txt)
weft_add_simulated_test(cuda/norm_traffic 1 cuda_census --norms)
