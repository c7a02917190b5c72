# weft_distributed, a library of its own so that the core links neither MPI nor NCCL. Without MPI
# it serves one rank, and programs that use it build and run unchanged.
weft_declare_extra(WEFT_DISTRIBUTED "Let weft_distributed use several ranks")
if(WEFT_DISTRIBUTED)
  find_package(MPI 3 QUIET COMPONENTS C)
endif()
weft_settle_extra(WEFT_DISTRIBUTED MPI_C_FOUND "MPI 3 or later, such as Debian's libopenmpi-dev"
                  "The tests of several ranks")

file(GLOB sources CONFIGURE_DEPENDS src/dist/*.c)
if(NOT WEFT_FILE_FORMATS)
  list(FILTER sources EXCLUDE REGEX "/checkpoint\\.c$")
endif()
if(WEFT_DISTRIBUTED)
  list(APPEND sources src/dist/transport/mpi.c)
  set(weft_mpi MPI::MPI_C)
else()
  list(APPEND sources src/dist/transport/none.c)
  set(weft_mpi "")
endif()
add_library(weft_distributed_objects OBJECT ${sources})
target_link_libraries(weft_distributed_objects PRIVATE ${weft_mpi})
set_source_files_properties(src/dist/moments.c PROPERTIES COMPILE_OPTIONS -O3) # plain loops

# The shared core exports only its API, so this one has its own copy of some stateless code.
add_library(weft_distributed SHARED $<TARGET_OBJECTS:weft_distributed_objects>
            src/dist/shared/error.c src/base/memory.c src/base/options.c src/platform/pages.c
            ${weft_system_sources})
if(WEFT_FILE_FORMATS)
  target_sources(weft_distributed PRIVATE src/io/file.c)
endif()
if(WIN32)
  target_compile_definitions(weft_distributed_objects PRIVATE WEFT_BUILDING_DLL)
endif()
target_link_libraries(weft_distributed PUBLIC weft PRIVATE ${weft_mpi} ${weft_system_libraries})
set_target_properties(weft_distributed PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} EXPORT_NAME distributed
  INSTALL_RPATH ${weft_own_folder} INSTALL_RPATH_USE_LINK_PATH ON)
add_library(weft::distributed ALIAS weft_distributed)
foreach(target weft_distributed_objects weft_distributed)
  target_include_directories(${target} PRIVATE include src)
  set_target_properties(${target} PROPERTIES C_VISIBILITY_PRESET hidden)
endforeach()

# The NCCL module, which the library loads when a communicator first asks for GPUs.
if(WEFT_DISTRIBUTED AND WEFT_CUDA)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR})
endif()
set(nccl_version 0)
if(WEFT_DISTRIBUTED AND WEFT_CUDA AND NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
  file(STRINGS ${NCCL_INCLUDE_DIR}/nccl.h definition REGEX "^#define NCCL_VERSION_CODE ")
  string(REGEX MATCH "[0-9]+" nccl_version "${definition}")
endif()
if(nccl_version GREATER_EQUAL 21400) # 2.14 brought nonblocking communicators
  function(weft_add_nccl_module target)
    add_library(${target} MODULE ${PROJECT_SOURCE_DIR}/src/dist/transport/nccl.c
                ${weft_thread_sources})
    weft_configure_cuda_module(${target})
    target_include_directories(${target} SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
    target_link_libraries(${target} PRIVATE ${ARGN})
  endfunction()
  weft_add_nccl_module(weft_nccl CUDA::cudart_static ${NCCL_LIBRARY})
  target_link_options(weft_nccl PRIVATE LINKER:--exclude-libs,ALL)
  set_target_properties(weft_nccl PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
else()
  weft_leave_out("The NCCL tests" "they need MPI, CUDA, and NCCL 2.14 or later")
endif()
