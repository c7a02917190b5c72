# The CUDA module, which the library loads when an executor first asks for a GPU.
weft_declare_extra(WEFT_CUDA "Build the CUDA module")
if(WEFT_CUDA AND CMAKE_VERSION VERSION_GREATER_EQUAL 3.18)
  find_package(CUDAToolkit 12 QUIET)
endif()
set(has_toolkit OFF)
if(CUDAToolkit_FOUND AND TARGET CUDA::cublas)
  set(has_toolkit ON)
endif()
weft_settle_extra(WEFT_CUDA has_toolkit "CMake 3.18, and CUDA 12 or later with cuBLAS"
                  "The CUDA tests")
# RTX 30 and 40 cards run the binary for 80, which a Jetson Orin (87) cannot. RTX 50 cards are 120.
set(default_architectures 75 80 87 90)
if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
  list(APPEND default_architectures 120)
endif()
set(WEFT_CUDA_ARCHITECTURES ${default_architectures} CACHE STRING
    "Compute capabilities to build for. Each gets a binary, and PTX for any later GPU")
if(NOT WEFT_CUDA)
  return()
endif()

enable_language(CXX)
file(GLOB weft_cuda_host_sources CONFIGURE_DEPENDS src/cuda/*.c)
file(GLOB weft_cuda_kernel_sources CONFIGURE_DEPENDS src/cuda/*.cu src/cuda/*/*.cu)
# The module cannot call the library, so it has its own copy of this stateless code.
list(APPEND weft_cuda_host_sources ${PROJECT_SOURCE_DIR}/src/base/loop.c
     ${weft_thread_sources})

# Sets `result` to a source's name: "norm" for norm/norm.cu, and "norm_rows" for norm/rows.cu.
function(weft_name_cuda_source result source)
  get_filename_component(name ${source} NAME_WE)
  get_filename_component(folder ${source} DIRECTORY)
  get_filename_component(folder ${folder} NAME)
  if(NOT folder STREQUAL name AND NOT folder MATCHES "^cuda")
    set(name ${folder}_${name})
  endif()
  set(${result} ${name} PARENT_SCOPE)
endfunction()

# The source NAME lists its kernels in wf_cuda_NAME_kernels. This file names every such list.
set(weft_cuda_generated ${PROJECT_BINARY_DIR}/cuda)
set(families "")
foreach(source ${weft_cuda_kernel_sources})
  weft_name_cuda_source(name ${source})
  string(APPEND families "WF_CUDA_FAMILY(${name})\n")
endforeach()
file(GENERATE OUTPUT ${weft_cuda_generated}/cuda_families.inc CONTENT "${families}")
set(weft_cuda_includes ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)

function(weft_configure_cuda_module target)
  target_include_directories(${target} PRIVATE ${weft_cuda_includes} ${weft_cuda_generated})
  set_target_properties(${target} PROPERTIES C_VISIBILITY_PRESET hidden
                                             CXX_VISIBILITY_PRESET hidden LINKER_LANGUAGE CXX)
  target_link_libraries(${target} PRIVATE Threads::Threads)
  # Rows of the kernel tables leave their optional fields out.
  target_compile_options(${target} PRIVATE -Wno-missing-field-initializers)
  if(NOT WEFT_SANITIZE)
    target_link_options(${target} PRIVATE LINKER:--no-undefined)
  endif()
endfunction()

# nvcc is run directly: CMake's CUDA language would hand it the C compiler's flags, and would slow
# every first configuration.
set(nvcc_options -std=c++17 -O2 -Xcompiler=-fPIC,-fvisibility=hidden,-Wall)
# A Jetson, such as Orin's sm_87, cannot run another GPU's binary. It needs PTX that is no newer
# than itself, so every architecture keeps its PTX.
foreach(architecture ${WEFT_CUDA_ARCHITECTURES})
  list(APPEND nvcc_options -gencode=arch=compute_${architecture},code=sm_${architecture}
                           -gencode=arch=compute_${architecture},code=compute_${architecture})
endforeach()
list(TRANSFORM weft_cuda_includes PREPEND -I OUTPUT_VARIABLE include_options)
list(APPEND nvcc_options ${include_options})
if(WEFT_WERROR)
  list(APPEND nvcc_options --Werror=all-warnings)
endif()

# A norm kernel that spills registers draws a warning, and its PTX stays readable for a test.
set(norm_options -Xptxas=--warn-on-spills --no-compress)
if(WEFT_WERROR)
  list(APPEND norm_options -Xptxas=--warning-as-error)
endif()

set(objects "")
foreach(source ${weft_cuda_kernel_sources})
  weft_name_cuda_source(name ${source})
  set(object ${weft_cuda_generated}/${name}.cu.o)
  set(options ${nvcc_options})
  if(name MATCHES "^norm")
    list(APPEND options ${norm_options})
  endif()
  if(CMAKE_GENERATOR MATCHES Ninja OR CMAKE_VERSION VERSION_GREATER_EQUAL 3.20)
    set(headers DEPFILE ${object}.d)
  else()
    set(headers IMPLICIT_DEPENDS CXX ${source})
  endif()
  cmake_policy(PUSH)
  if(POLICY CMP0116)
    cmake_policy(SET CMP0116 NEW)
  endif()
  add_custom_command(OUTPUT ${object} DEPENDS ${source} ${headers}
                     COMMAND ${CMAKE_CUDA_COMPILER_LAUNCHER} ${CUDAToolkit_NVCC_EXECUTABLE}
                             ${options} -MD -MF ${object}.d -c ${source} -o ${object}
                     COMMENT "Building CUDA object ${name}.cu.o" VERBATIM)
  cmake_policy(POP)
  list(APPEND objects ${object})
endforeach()

add_library(weft_cuda MODULE ${weft_cuda_host_sources} ${objects})
weft_configure_cuda_module(weft_cuda)
# libcublas needs libcublasLt, which lies beside it. Older CMakes have no target for that.
get_filename_component(cublas_folder ${CUDA_cublas_LIBRARY} DIRECTORY)
target_link_libraries(weft_cuda PRIVATE CUDA::cudart_static CUDA::cublas ${cublas_folder}/libcublasLt.so)
target_link_options(weft_cuda PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(weft_cuda PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
# A program with the static library finds the module on its run path.
target_link_options(weft_static INTERFACE $<BUILD_INTERFACE:LINKER:-rpath,${PROJECT_BINARY_DIR}>)
