# The tests of weft_distributed, labelled dist. Those in ranks/ run under MPI's launcher.
if(NOT WEFT_FILE_FORMATS)
  return()
endif()
add_library(dist_support STATIC dist/model.c $<TARGET_OBJECTS:weft_distributed_objects>)
target_link_libraries(dist_support PUBLIC test_support ${weft_mpi})
add_executable(test_dist dist/test_alone.c)
target_link_libraries(test_dist PRIVATE dist_support)
add_test(NAME dist/alone COMMAND test_dist)
set_tests_properties(dist/alone PROPERTIES LABELS dist)
if(NOT WEFT_DISTRIBUTED)
  return()
elseif(NOT MPIEXEC_EXECUTABLE)
  weft_leave_out("The tests of several ranks" "they need mpiexec")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS dist/ranks/*.c)
list(FILTER sources EXCLUDE REGEX "/test_(killed|gpu_failures)\\.c$")
add_executable(test_ranks ${sources})
add_executable(test_killed_rank dist/ranks/test_killed.c dist/ranks/ranks.c)
add_executable(test_mpi_state dist/test_mpi_state.c)
target_link_libraries(test_mpi_state PRIVATE dist_support)
target_link_libraries(test_ranks PRIVATE dist_support)
target_link_libraries(test_killed_rank PRIVATE dist_support)

# Open MPI is told to stay on this machine, and that there may be more ranks than CPUs. It never
# frees all of its memory.
set(rank_environment CK_FORK=no ASAN_OPTIONS=detect_leaks=0 MPIEXEC_TIMEOUT=200
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_pml=ob1
    OMPI_MCA_btl=self,vader OMPI_MCA_btl_vader_single_copy_mechanism=none
    OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_plm=isolated OMPI_MCA_mpi_yield_when_idle=1
    OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_hwloc_base_binding_policy=none
    PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe PRTE_MCA_hwloc_default_binding_policy=none)
set(launcher ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG})
foreach(ranks 2 3)
  add_test(NAME dist/${ranks}_ranks COMMAND ${launcher} ${ranks} $<TARGET_FILE:test_ranks>)
endforeach()
add_test(NAME dist/killed_rank COMMAND ${CMAKE_CURRENT_LIST_DIR}/check_killed_rank
         $<TARGET_FILE:test_killed_rank> ${launcher})
set(tests dist/2_ranks dist/3_ranks dist/killed_rank)
foreach(test the_last_communicator_finalises_mpi a_communicator_may_outlive_mpi
             a_forked_child_leaves_the_ranks_alone a_low_thread_level_keeps_mpi_on_its_thread
             a_rank_that_fails_before_mpi_starts_can_try_again)
  add_test(NAME dist/${test} COMMAND ${launcher} 2 $<TARGET_FILE:test_mpi_state> mpi_state ${test})
  list(APPEND tests dist/${test})
endforeach()
add_test(NAME dist/other_launcher
         COMMAND test_mpi_state mpi_state the_launcher_of_another_mpi_is_refused)
list(APPEND tests dist/other_launcher)
if(TARGET weft-bench) # which uses the shared libraries
  add_test(NAME dist/bench COMMAND ${launcher} 2 $<TARGET_FILE:weft-bench> tiny --seconds 0
                                   --precision f16)
  set_tests_properties(dist/bench PROPERTIES PASS_REGULAR_EXPRESSION "tiny on 2 ranks")
  list(APPEND tests dist/bench)
endif()
set_tests_properties(${tests} PROPERTIES LABELS dist TIMEOUT 240 PROCESSORS 2
                                         ENVIRONMENT "${rank_environment}")

# The same tests on two simulated GPUs, with the module built against a stand-in for NCCL.
if(TARGET weft_cuda_sim AND TARGET weft_nccl)
  weft_add_nccl_module(weft_nccl_sim cuda_sim MPI::MPI_C)
  target_sources(weft_nccl_sim PRIVATE cuda_sim/nccl/nccl.cpp)
  target_compile_definitions(weft_nccl_sim PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  add_test(NAME cuda/dist COMMAND ${launcher} 2 $<TARGET_FILE:test_ranks>)
  add_executable(test_gpu_failures dist/ranks/test_gpu_failures.c dist/ranks/ranks.c)
  target_link_libraries(test_gpu_failures PRIVATE dist_support)
  add_test(NAME cuda/dist_failures COMMAND ${launcher} 2 $<TARGET_FILE:test_gpu_failures>)
  set(environment ${rank_environment} WEFT_TEST_DEVICE=cuda:0 WEFT_SIM_SEED=1
      WEFT_CUDA_MODULE=$<TARGET_FILE:weft_cuda_sim> WEFT_NCCL_MODULE=$<TARGET_FILE:weft_nccl_sim>)
  set_tests_properties(cuda/dist cuda/dist_failures PROPERTIES LABELS cuda-sim TIMEOUT 240
                       PROCESSORS 2 ENVIRONMENT "${environment}")
endif()
