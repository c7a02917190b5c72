# The tests of tests/cuda for a real GPU, which scripts/gpu-check runs. The rehearsal is the same
# program with the simulator as its GPU. The suites of loading and of utilities need the simulator.
if(NOT TARGET weft_cuda)
  return()
endif()
file(GLOB sources CONFIGURE_DEPENDS cuda/*.c cuda/on_gpu/*.c)
list(FILTER sources EXCLUDE REGEX "/test_(loading|real_module)\\.c$")
add_library(gpu_tests OBJECT EXCLUDE_FROM_ALL ${sources})
target_compile_definitions(gpu_tests PRIVATE WF_TEST_ON_GPU)
target_include_directories(gpu_tests SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(gpu_tests PUBLIC test_support)

add_executable(test_cuda_on_gpu)
target_link_libraries(test_cuda_on_gpu PRIVATE gpu_tests CUDA::cudart_static)
if(TARGET cuda_sim)
  add_executable(test_cuda_on_gpu_rehearsal EXCLUDE_FROM_ALL)
  target_link_libraries(test_cuda_on_gpu_rehearsal PRIVATE gpu_tests cuda_sim)
endif()
