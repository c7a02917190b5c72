# The shared and static libraries, which share the objects of the vector kernels.
set(weft_dependencies ${weft_system_libraries})
set(weft_folders platform base cpu graph exec ops nn)

if(WEFT_FILE_FORMATS)
  find_package(ZLIB REQUIRED)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(jansson REQUIRED IMPORTED_TARGET jansson>=2.13)
  pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8>=10.34)
  list(APPEND weft_dependencies ZLIB::ZLIB PkgConfig::jansson PkgConfig::pcre2)
  list(APPEND weft_folders io formats data text generate)
  if(WEFT_ONNX)
    include(${CMAKE_CURRENT_LIST_DIR}/Onnx.cmake)
  else()
    set_source_files_properties(src/formats/without_onnx.c PROPERTIES
                                COMPILE_DEFINITIONS WF_WITHOUT_ONNX)
  endif()
endif()

function(weft_add_objects name)
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${ARGN})
  target_include_directories(${name} PRIVATE include src)
  target_link_libraries(${name} PRIVATE ${weft_dependencies})
  set_target_properties(${name} PROPERTIES C_VISIBILITY_PRESET hidden)
  if(NOT WIN32 AND NOT APPLE)
    target_compile_options(${name} PRIVATE -fno-semantic-interposition)
  endif()
  if(WEFT_EMULATE_AVX512)
    target_compile_definitions(${name} PRIVATE WF_EMULATE_AVX512)
  endif()
endfunction()

list(TRANSFORM weft_folders REPLACE ".+" "src/\\0/*.c" OUTPUT_VARIABLE patterns)
list(TRANSFORM weft_folders REPLACE ".+" "src/\\0/*/*.c" OUTPUT_VARIABLE inner_patterns)
list(FILTER inner_patterns EXCLUDE REGEX "^src/platform/")
file(GLOB sources CONFIGURE_DEPENDS ${patterns} ${inner_patterns})
list(APPEND sources ${weft_system_sources})
file(GLOB simd_sources CONFIGURE_DEPENDS src/cpu/simd/*.c src/ops/*/simd*.c)
list(REMOVE_ITEM sources ${simd_sources})

# A release compiles for size each source that builds, reads or writes graphs and holds no kernel,
# since that is no part of a run.
set(no_part_of_a_run "/src/(generate/|io/|exec/(profile|report)|data/metrics|text/tokenizer_[fr])")
foreach(source ${sources})
  set(is_for_size OFF)
  if(source MATCHES ${no_part_of_a_run})
    set(is_for_size ON)
  elseif(source MATCHES "/src/(formats|graph|nn|onnx|ops)/" AND NOT source MATCHES "/cpu[^/]*$")
    file(STRINGS ${source} kernel_lines REGEX "weft_compute_context|wf_cpu ")
    if(NOT kernel_lines)
      set(is_for_size ON)
    endif()
  endif()
  if(is_for_size)
    set_property(SOURCE ${source} APPEND PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)
  endif()
endforeach()

# The tables for unwinding the stack would be a tenth of the library. On Linux a release has them
# only for the code that lies between a program's call and that program's own kernels.
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  set(without_tables ${sources} ${simd_sources})
  list(FILTER without_tables EXCLUDE REGEX "/src/(exec/|platform/|cpu/pool|graph/contexts)")
  set_property(SOURCE ${without_tables} APPEND PROPERTY COMPILE_OPTIONS
               $<$<CONFIG:Release>:-fno-asynchronous-unwind-tables>)
endif()

# Every small step zeroes and copies this file's structs. On x86 GCC would use string instructions
# for that, which take longer to start than the C library takes to finish.
include(CheckCCompilerFlag)
check_c_compiler_flag("-Werror -mstringop-strategy=libcall" WEFT_HAS_STRINGOP_STRATEGY)
if(WEFT_HAS_STRINGOP_STRATEGY)
  set_property(SOURCE src/base/loop.c APPEND PROPERTY COMPILE_OPTIONS -mstringop-strategy=libcall)
endif()

# The registry's list of ops is found in the sources. It is written now too, for tools that read the
# sources without building them.
set(op_lists ${PROJECT_BINARY_DIR}/registry/op_lists.inc)
set(list_ops ${CMAKE_COMMAND} -DSOURCES=${PROJECT_SOURCE_DIR}/src/ops -DOUTPUT=${op_lists}
             -P ${CMAKE_CURRENT_LIST_DIR}/ListOps.cmake)
execute_process(COMMAND ${list_ops})
add_custom_command(OUTPUT ${op_lists} COMMAND ${list_ops} DEPENDS ${sources} VERBATIM)

# So are the C generator's templates, whose text may include that of a header.
set(templates ${PROJECT_BINARY_DIR}/registry/templates.inc)
set(embed_templates ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DOUTPUT=${templates}
                    -P ${CMAKE_CURRENT_LIST_DIR}/EmbedTemplates.cmake)
file(GLOB template_inputs CONFIGURE_DEPENDS src/generate/*.inc src/generate/*/* src/base/*.h
     src/ops/*.h src/ops/*/*.h include/weft/*.h)
set(generated_lists ${op_lists})
if(generate IN_LIST weft_folders)
  execute_process(COMMAND ${embed_templates})
  add_custom_command(OUTPUT ${templates} COMMAND ${embed_templates} DEPENDS ${template_inputs}
                     VERBATIM)
  list(APPEND generated_lists ${templates})
endif()
add_custom_target(weft_op_lists DEPENDS ${generated_lists})
set_source_files_properties(src/ops/registry.c src/generate/embedded.c PROPERTIES
                            INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}/registry)

# A symbol's visibility is fixed when it is compiled, and only the shared library exports the API.
foreach(core weft_core weft_exported_core)
  weft_add_objects(${core} ${sources})
  add_dependencies(${core} weft_op_lists)
  if(onnx IN_LIST weft_folders)
    weft_add_onnx_parser(${core})
  endif()
endforeach()
target_compile_definitions(weft_core PRIVATE WEFT_BUILDING_STATIC_LIBRARY)

# One vector source, compiled once per instruction set. Those that are written in terms of wf_scalar
# are compiled again for f64: see src/cpu/scalar.h.
set(f64_simd_sources ${simd_sources})
list(FILTER f64_simd_sources INCLUDE REGEX
     "/((elementwise|linalg|loss|matmul|optimizer|pooling|reduce|signal|softmax)/simd|norm/simd_[a-z]+|simd/add)\\.c$")
file(GLOB gemm_sources CONFIGURE_DEPENDS src/cpu/simd/gemm*.c)
list(APPEND f64_simd_sources ${gemm_sources})
# These are compiled only beside the f64 kernels: the CTC loss, which computes in f64 whatever its
# type, and the loops of src/cpu/simd/plain_loop.h.
set(compiled_once "/(loss/simd_ctc|[a-z]+_integers|simd/convert)\\.c$")
set(once_sources ${simd_sources})
list(FILTER once_sources INCLUDE REGEX ${compiled_once})
list(FILTER simd_sources EXCLUDE REGEX ${compiled_once})
list(APPEND f64_simd_sources ${once_sources})
# Without this the compiler keeps a conversion that might overflow behind a branch.
set_property(SOURCE src/cpu/simd/convert.c src/ops/quantize/simd_integers.c APPEND PROPERTY
             COMPILE_OPTIONS -fno-trapping-math)
set(kernel_objects "")
macro(weft_add_kernels name lanes source_list)
  weft_add_objects(weft_${name} ${${source_list}})
  target_compile_definitions(weft_${name} PRIVATE WF_SIMD_NAME=${name} WF_LANES=${lanes})
  target_compile_options(weft_${name} PRIVATE -Wno-psabi ${ARGN})
  list(APPEND kernel_objects $<TARGET_OBJECTS:weft_${name}>)
endmacro()
macro(weft_add_instruction_set name lanes)
  weft_add_kernels(${name} ${lanes} simd_sources ${ARGN})
endmacro()
macro(weft_add_f64_kernels name lanes)
  weft_add_kernels(${name}_f64 ${lanes} f64_simd_sources ${ARGN})
  target_compile_definitions(weft_${name}_f64 PRIVATE WF_F64)
endmacro()

weft_add_instruction_set(baseline 4)
weft_add_f64_kernels(baseline 2)
# These two drive the norms' kernels. They depend on the type, and not on the instruction set.
target_sources(weft_baseline_f64 PRIVATE src/ops/norm/cpu_job.c src/ops/norm/cpu_columns.c)
# The product of bytes is compiled once more, for the instructions of src/platform/byte_dot.h.
set(byte_dot_sources src/ops/integer_product/simd_integers.c)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  set(avx2_flags -mavx2 -mfma -mf16c)
  weft_add_instruction_set(avx2 8 ${avx2_flags})
  weft_add_f64_kernels(avx2 4 ${avx2_flags})
  if(WEFT_EMULATE_AVX512)
    weft_add_instruction_set(avx512 16 ${avx2_flags})
  else()
    set(avx512_flags ${avx2_flags} -mavx512f -mavx512dq -mavx512bw -mavx512vl)
    weft_add_instruction_set(avx512 16 ${avx512_flags})
    weft_add_kernels(byte_dot 16 byte_dot_sources ${avx512_flags} -mavx512vnni -DWF_BYTE_DOT)
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64|ARM64")
  weft_add_kernels(byte_dot 4 byte_dot_sources -DWF_BYTE_DOT)
  if(NOT APPLE) # whose processors all have them
    target_compile_options(weft_byte_dot PRIVATE -march=armv8.2-a+dotprod)
  endif()
endif()

add_library(weft SHARED $<TARGET_OBJECTS:weft_exported_core> ${kernel_objects})
add_library(weft_static STATIC $<TARGET_OBJECTS:weft_core> ${kernel_objects})
set_target_properties(weft PROPERTIES VERSION ${PROJECT_VERSION}
                                      SOVERSION ${PROJECT_VERSION_MAJOR})
set_target_properties(weft_static PROPERTIES OUTPUT_NAME weft)
if(WIN32)
  target_compile_definitions(weft_exported_core PRIVATE WEFT_BUILDING_DLL)
  target_link_options(weft PRIVATE -static-libgcc) # so that it needs no DLL of the compiler's
elseif(NOT APPLE)
  # Symbols are bound when the library is loaded, so that no real-time run calls the dynamic linker.
  target_link_options(weft PRIVATE LINKER:-Bsymbolic-functions LINKER:-z,now)
  # The ops' descriptors are mostly pointers, whose relocations take 115 KB unless they are packed.
  # A linker may be able to pack them for a C library that cannot read them, so a program is tried.
  if(NOT CMAKE_CROSSCOMPILING)
    include(CheckCSourceRuns)
    set(CMAKE_REQUIRED_FLAGS -fPIE)
    set(CMAKE_REQUIRED_LINK_OPTIONS -pie LINKER:--fatal-warnings,-z,pack-relative-relocs)
    check_c_source_runs("int x, *volatile p = &x; int main(void) { return p != &x; }"
                        WEFT_PACKS_RELOCATIONS)
    unset(CMAKE_REQUIRED_FLAGS)
    unset(CMAKE_REQUIRED_LINK_OPTIONS)
  endif()
  if(WEFT_PACKS_RELOCATIONS)
    target_link_options(weft PRIVATE LINKER:-z,pack-relative-relocs)
  endif()
endif()
foreach(library weft weft_static)
  target_link_libraries(${library} PRIVATE ${weft_dependencies})
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  add_library(weft::${library} ALIAS ${library})
endforeach()
