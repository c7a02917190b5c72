# Chooses this system's side of src/platform. It sets:
#
#   weft_system_sources    those sources
#   weft_system_libraries  what they must be linked with
#   weft_thread_sources    the few that implement platform/threads.h, for the modules
#   weft_own_folder        what stands for a file's own folder in its search path for libraries
if(NOT CMAKE_SIZEOF_VOID_P EQUAL 8 OR CMAKE_C_BYTE_ORDER STREQUAL BIG_ENDIAN)
  message(FATAL_ERROR "The library needs a 64-bit, little-endian processor. For others, "
                      "`weft generate` writes a model as plain C")
endif()

set(weft_own_folder $ORIGIN)
if(MSVC)
  message(FATAL_ERROR "Build Weft with MinGW-w64. Programs that use its DLL may be built with MSVC")
elseif(WIN32)
  set(folders windows)
  set(weft_system_libraries advapi32)
  set(system_definitions _WIN32_WINNT=0x0601)
elseif(APPLE)
  set(folders posix macos)
  set(weft_system_libraries "")
  set(system_definitions _DARWIN_C_SOURCE)
  set(weft_own_folder @loader_path)
else()
  set(folders posix linux)
  set(weft_system_libraries m)
  set(system_definitions _GNU_SOURCE)
  include(CheckFunctionExists)
  check_function_exists(dlopen WEFT_LIBC_HAS_DLOPEN) # glibc has, from 2.34 on
  if(NOT WEFT_LIBC_HAS_DLOPEN)
    list(APPEND weft_system_libraries ${CMAKE_DL_LIBS})
  endif()
  # On some processors, such as RISC-V, GCC calls a library for atomic operations on a byte.
  include(CheckCSourceCompiles)
  check_c_source_compiles("_Atomic char count; int main(void) { return ++count; }"
                          WEFT_HAS_INLINE_ATOMICS)
  if(NOT WEFT_HAS_INLINE_ATOMICS)
    list(APPEND weft_system_libraries atomic)
  endif()
endif()

set(platform ${PROJECT_SOURCE_DIR}/src/platform)
list(TRANSFORM folders REPLACE ".+" "${platform}/\\0/*.c")
file(GLOB weft_system_sources CONFIGURE_DEPENDS ${folders})
if(NOT WEFT_FILE_FORMATS)
  list(FILTER weft_system_sources EXCLUDE REGEX "/(files|file_access|draft)\\.c$")
endif()
if(NOT WEFT_THREADS)
  list(FILTER weft_system_sources EXCLUDE REGEX "/(threads|locks)\\.c$")
  list(APPEND weft_system_sources ${platform}/no_threads/threads.c)
elseif(NOT WIN32)
  find_package(Threads REQUIRED)
  list(PREPEND weft_system_libraries Threads::Threads)
endif()
# The rest of src is compiled as ISO C, so that a call to the system there does not compile.
set_source_files_properties(${weft_system_sources} PROPERTIES COMPILE_DEFINITIONS
                            ${system_definitions})

set(weft_thread_sources ${weft_system_sources})
list(FILTER weft_thread_sources INCLUDE REGEX "/(threads|locks|process)\\.c$")

if(MINGW)
  # msvcrt.dll's printf lacks ISO C's formats, so MinGW's own is used.
  add_compile_definitions(__USE_MINGW_ANSI_STDIO=1)
  # Windows aligns the stack to 16 bytes, but GCC stores AVX vectors there as if it had 32. The
  # assembler can turn those moves into unaligned ones, which are as fast on aligned data.
  if(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
    include(CheckCCompilerFlag)
    check_c_compiler_flag(-Wa,-muse-unaligned-vector-move WEFT_HAS_UNALIGNED_MOVES)
    if(NOT WEFT_HAS_UNALIGNED_MOVES)
      message(FATAL_ERROR "With GCC on Windows, Weft needs binutils 2.38 or later")
    endif()
    add_compile_options(-Wa,-muse-unaligned-vector-move)
  endif()
endif()
