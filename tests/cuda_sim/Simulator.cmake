# The CUDA simulator, the module built against it, and the tests labelled cuda-sim.
# The simulator takes the place of ThreadSanitizer's runtime, so the two cannot be combined.
# Clang does not check the alignment of vector loads.
if(NOT TARGET weft_cuda)
  return()
elseif(WEFT_SANITIZE MATCHES thread OR NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU
       OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  weft_leave_out("The CUDA simulator's tests" "they need GCC on x86-64, and no ThreadSanitizer")
  return()
endif()
set(WEFT_SIM_SEEDS 1 CACHE STRING "The stream orders that tests run under")
weft_leave_out("CUDA on a real GPU" "scripts/gpu-check runs that, and these tests use the simulator")
list(JOIN WEFT_SIM_SEEDS ", " seeds)
weft_leave_out("The simulator's stream orders other than ${seeds}" "WEFT_SIM_SEEDS chooses them")

add_library(cuda_sim_headers INTERFACE)
target_include_directories(cuda_sim_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})
target_include_directories(cuda_sim_headers INTERFACE . ${PROJECT_SOURCE_DIR}/src
                                                      ${PROJECT_SOURCE_DIR}/include)
target_compile_features(cuda_sim_headers INTERFACE cxx_std_17)

file(GLOB sources CONFIGURE_DEPENDS cuda_sim/*.cpp)
add_library(cuda_sim SHARED ${sources})
target_link_libraries(cuda_sim PUBLIC cuda_sim_headers PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(cuda_sim PRIVATE LINKER:-Bsymbolic-functions LINKER:-z,nodelete
                             INTERFACE LINKER:--wrap=memcpy)
# It runs for every load and store of every kernel, and switches stacks.
target_compile_options(cuda_sim PRIVATE -O2 -fno-sanitize=all -fcf-protection=none
                                        -fno-semantic-interposition)

set(kernel_checks alignment,bounds)
if(WEFT_SANITIZE MATCHES "undefined")
  string(APPEND kernel_checks ,shift,signed-integer-overflow,integer-divide-by-zero,bool,enum)
endif()
set(kernel_options -O1 -g1 -fno-plt -fPIC -Wno-unknown-pragmas -fno-strict-aliasing
    -fno-sanitize=all -fsanitize=thread,${kernel_checks} -fsanitize-undefined-trap-on-error
    --param=tsan-instrument-func-entry-exit=0 -include ${CMAKE_CURRENT_LIST_DIR}/device_code.h
    -I${CMAKE_CURRENT_LIST_DIR}/toolkit)

# A source has one language in CMake, so each .cu file is included by a generated C++ file.
function(weft_add_simulated_kernels target)
  foreach(source ${ARGN})
    weft_name_cuda_source(name ${source})
    set(wrapper ${CMAKE_CURRENT_BINARY_DIR}/simulated/${target}/${name}.cpp)
    file(GENERATE OUTPUT ${wrapper} CONTENT "#include \"${source}\"\n")
    set_source_files_properties(${wrapper} PROPERTIES COMPILE_OPTIONS "${kernel_options}")
    target_sources(${target} PRIVATE ${wrapper})
  endforeach()
  target_link_libraries(${target} PRIVATE cuda_sim)
endfunction()

add_library(weft_cuda_sim MODULE ${weft_cuda_host_sources})
weft_add_simulated_kernels(weft_cuda_sim ${weft_cuda_kernel_sources})
weft_configure_cuda_module(weft_cuda_sim)

function(weft_add_simulated_test name seed)
  add_test(NAME ${name} COMMAND ${ARGN})
  set(environment WEFT_TEST_DEVICE=cuda:0 WEFT_CUDA_MODULE=$<TARGET_FILE:weft_cuda_sim>
                  WEFT_SIM_SEED=${seed})
  set_tests_properties(${name} PROPERTIES LABELS cuda-sim TIMEOUT 600 ENVIRONMENT "${environment}")
endfunction()

function(weft_list_suites result folder)
  file(GLOB suites CONFIGURE_DEPENDS ${folder}/test_*.c ${folder}/test_*.cu ${folder}/*/test_*.c)
  list(TRANSFORM suites REPLACE "^.*/test_([^/]*)\\.cu?$" "\\1")
  set(${result} ${suites} PARENT_SCOPE)
endfunction()

# tests/cuda_sim tests the simulator, and tests/cuda the module.
foreach(folder cuda_sim cuda)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.c)
  file(GLOB kernel_sources CONFIGURE_DEPENDS ${folder}/*.cu)
  if(NOT sources AND NOT kernel_sources)
    continue()
  endif()
  add_executable(test_${folder} ${sources})
  weft_add_simulated_kernels(test_${folder} ${kernel_sources})
  target_link_libraries(test_${folder} PRIVATE test_support)
  weft_list_suites(suites ${folder})
  foreach(suite ${suites})
    weft_add_simulated_test(${folder}/${suite} 0 test_${folder} ${suite})
  endforeach()
endforeach()
add_dependencies(test_cuda weft_cuda_sim)
set(real_module "")
if(WEFT_SANITIZE) # a sanitizer's dlopen() ignores the program's run path
  set(real_module $<TARGET_FILE:weft_cuda>)
endif()
set_tests_properties(cuda/real_module PROPERTIES LABELS cuda
                                                 ENVIRONMENT WEFT_CUDA_MODULE=${real_module})

list(JOIN WEFT_CUDA_ARCHITECTURES , architectures)
add_test(NAME cuda/norm_accesses COMMAND ${CMAKE_COMMAND} -DOBJECTS=${weft_cuda_generated}
                                         -DARCHITECTURES=${architectures}
                                         -P ${PROJECT_SOURCE_DIR}/tests/cuda/norm_accesses.cmake)
set_tests_properties(cuda/norm_accesses PROPERTIES LABELS cuda)

# The CPU's suites again. One that makes no executor through test_executor() would only repeat.
foreach(folder exec ops nn io formats data)
  if(NOT TARGET test_${folder})
    continue()
  endif()
  get_target_property(built_sources test_${folder} SOURCES)
  weft_list_suites(suites ${folder})
  foreach(suite ${suites})
    file(GLOB_RECURSE source ${folder}/test_${suite}.c)
    file(STRINGS ${source} runs REGEX "test_(executor|evaluate|try|device)|op_case")
    if(NOT runs OR NOT source IN_LIST built_sources)
      continue()
    endif()
    foreach(seed ${WEFT_SIM_SEEDS})
      weft_add_simulated_test(cuda/${folder}/${suite}/${seed} ${seed} test_${folder} ${suite})
    endforeach()
  endforeach()
endforeach()
# The suites that reach the tensor cores, with those paths on.
foreach(seed ${WEFT_SIM_SEEDS})
  foreach(suite table/attention table/conv attention hidden_elements)
    set(name cuda/tensor_cores/${suite}/${seed})
    string(REPLACE / ";" arguments ${suite})
    weft_add_simulated_test(${name} ${seed} test_ops ${arguments})
    set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT WEFT_CUDA_UNPROVEN=attention,convolution)
    set_property(TEST ${name} APPEND PROPERTY LABELS slow)
  endforeach()
endforeach()
# The longest starts first, so that the others run beside it.
list(TRANSFORM WEFT_SIM_SEEDS PREPEND cuda/ops/table/ OUTPUT_VARIABLE tables)
set_tests_properties(${tables} PROPERTIES COST 200)
