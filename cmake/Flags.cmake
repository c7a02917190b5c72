# Compiler settings for everything in this project.
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

if(is_top_level)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
else()
  # A parent's flags reach these sources, which rely on NaN and on the order of sums. Clang warns
  # of the second flag without the first.
  add_compile_options("SHELL:-ffp-contract=off -fno-fast-math")
  # A parent that chose no kind of build did not ask for unoptimised kernels, or for WF_REQUIRE's
  # traps.
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    add_compile_definitions(NDEBUG)
    if(NOT CMAKE_C_FLAGS MATCHES "(^| )-O")
      add_compile_options(-O2)
    endif()
  endif()
endif()

# The kernels are vectorised by hand, so -O3 only adds code and build time.
string(REPLACE "-O3" "-O2" CMAKE_C_FLAGS_RELEASE "${CMAKE_C_FLAGS_RELEASE}")

# Contraction would break compensated sums, and make results depend on the optimiser.
add_compile_options(-Wall -Wextra -Wshadow -Wvla -ffp-contract=off -fno-math-errno
                    $<$<COMPILE_LANGUAGE:C>:-Wmissing-prototypes>
                    $<$<COMPILE_LANGUAGE:C>:-Werror=implicit-function-declaration>)
if(WEFT_WERROR)
  add_compile_options(-Werror)
endif()
if(WEFT_SANITIZE)
  add_compile_options(-fsanitize=${WEFT_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${WEFT_SANITIZE})
endif()
