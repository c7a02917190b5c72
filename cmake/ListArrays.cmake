# Sets `result` to a line MACRO(name) for each array that the sources in the subfolders of `folder`
# define. `definition` matches the first line of one, and its first group is the name.
function(weft_list_arrays result folder definition macro)
  file(GLOB sources ${folder}/*/*.c)
  set(text "")
  foreach(source ${sources})
    file(STRINGS ${source} lines REGEX "${definition}")
    foreach(line ${lines})
      string(REGEX REPLACE "${definition}" "${macro}(\\1)\n" entry "${line}")
      string(APPEND text ${entry})
    endforeach()
  endforeach()
  set(${result} "${text}" PARENT_SCOPE)
endfunction()
