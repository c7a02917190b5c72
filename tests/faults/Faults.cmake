# The hooks that make calls fail. The linker puts them in, so the library itself has none.
if(NOT TARGET test_faults)
  return()
endif()

function(weft_wrap target)
  list(TRANSFORM ARGN PREPEND LINKER:--wrap= OUTPUT_VARIABLE options)
  target_link_options(${target} PRIVATE ${options})
endfunction()

set(pieces wf_region_allocate wf_region_format wf_reserve wf_name_map_put)
weft_wrap(test_faults ${pieces} pthread_create stat faccessat readlink open fchown fchmod write
          fsync linkat close rename unlink strcmp strcspn)

weft_wrap(test_threads pthread_mutex_lock) # to count locks

# This suite needs the op table's rows.
target_sources(test_ops PRIVATE faults/pieces.c faults/ops/test_failing_rows.c)
weft_wrap(test_ops ${pieces})
add_test(NAME faults/failing_rows COMMAND test_ops failing_rows)
set_tests_properties(faults/failing_rows PROPERTIES LABELS cpu TIMEOUT 600)

if(TARGET weft_cuda_sim)
  add_executable(test_faults_cuda faults/stories.c faults/cuda/test_device_memory.c)
  target_link_libraries(test_faults_cuda PRIVATE test_support cuda_sim)
  add_dependencies(test_faults_cuda weft_cuda_sim)
  weft_add_simulated_test(faults/device_memory 0 test_faults_cuda device_memory)
endif()

if(WEFT_SANITIZE)
  target_compile_definitions(test_faults PRIVATE WF_TEST_SANITIZED)
  target_compile_definitions(test_threads PRIVATE WF_TEST_SANITIZED)
endif()
