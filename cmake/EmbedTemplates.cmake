# A script: cmake -DROOT=FOLDER -DOUTPUT=FILE -P EmbedTemplates.cmake
#
# Writes what src/generate/embedded.c includes: the arrays of templates that the sources under
# src/generate define, and the text of each .inc file there and of each header that those include.
# An unchanged file is not touched.
include(${CMAKE_CURRENT_LIST_DIR}/ListArrays.cmake)
set(definition "^const wf_template (wf_[a-z0-9_]+_templates)\\[\\] =.*")
weft_list_arrays(lists ${ROOT}/src/generate "${definition}" WF_TEMPLATES)

file(GLOB files ${ROOT}/src/generate/*.inc ${ROOT}/src/generate/*/*.inc)
foreach(file ${files})
  file(STRINGS ${file} lines REGEX "^#include (\"|<weft/)")
  list(TRANSFORM lines REPLACE "^#include \"(.*)\".*" "${ROOT}/src/\\1")
  list(TRANSFORM lines REPLACE "^#include <(.*)>.*" "${ROOT}/include/\\1")
  list(APPEND files ${lines})
endforeach()
list(REMOVE_DUPLICATES files)

# Each file ends with a blank line. The text is gzipped, to a quarter of its size.
set(text "")
foreach(file ${files})
  file(READ ${file} contents)
  string(APPEND text "${contents}\n")
endforeach()
string(REPLACE "\r" "" text "${text}")
file(WRITE ${OUTPUT}.txt "${text}")
execute_process(COMMAND gzip -9 --no-name --force ${OUTPUT}.txt RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "gzip could not compress the C generator's templates: ${failed}")
endif()
file(READ ${OUTPUT}.txt.gz digits HEX)
string(REGEX REPLACE "(..)" "0x\\1,\n" bytes "${digits}")

file(WRITE ${OUTPUT}.new "#ifdef WF_TEMPLATES\n${lists}#else\n${bytes}#endif\n")
configure_file(${OUTPUT}.new ${OUTPUT} COPYONLY)
