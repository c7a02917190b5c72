# The optional parts, CUDA and MPI, and the list of the tests that a build leaves out.

# Declares the option NAME, which is ON, OFF or AUTO. AUTO uses the part if it is found, and looks
# again at each configuration, so a part that is installed later is picked up. A parent project, a
# cross build, and a build for another system than Linux must ask for one.
function(weft_declare_extra name description)
  set(default OFF)
  if(is_top_level AND NOT CMAKE_CROSSCOMPILING AND NOT WIN32 AND NOT APPLE)
    set(default AUTO)
  endif()
  if(NOT DEFINED ${name})
    set(${name} ${default} CACHE STRING "${description}: ON, OFF or AUTO")
  endif()
endfunction()

# After the search for a part, makes NAME plain ON or OFF. `needs` says what must be installed.
macro(weft_settle_extra name found needs tests)
  if(NOT ${name})
    weft_leave_out("${tests}" "${name} is OFF")
  elseif(NOT WEFT_THREADS AND ${name} STREQUAL AUTO)
    weft_leave_out("${tests}" "WEFT_THREADS is OFF")
    set(${name} OFF)
  elseif(NOT WEFT_THREADS)
    message(FATAL_ERROR "${name} needs WEFT_THREADS")
  elseif(${found})
    set(${name} ON)
  elseif(${name} STREQUAL AUTO)
    weft_leave_out("${tests}" "they need ${needs}")
    set(${name} OFF)
  else()
    message(FATAL_ERROR "${name} needs ${needs}")
  endif()
endmacro()

# scripts/test ends by printing this file.
set(weft_left_out_file ${PROJECT_BINARY_DIR}/left_out_of_build.txt)
file(WRITE ${weft_left_out_file} "")
function(weft_leave_out tests reason)
  file(APPEND ${weft_left_out_file} "${tests}: ${reason}\n")
endfunction()
