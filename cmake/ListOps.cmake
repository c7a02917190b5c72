# A script: cmake -DSOURCES=FOLDER -DOUTPUT=FILE -P ListOps.cmake
#
# A source under src/ops registers its ops by defining a NULL-terminated array named wf_NAME_ops.
# This writes a line for each such array, for src/ops/registry.c. An unchanged file is not touched.
set(definition "^const weft_op \\*const (wf_[a-z0-9_]+_ops)\\[\\] =.*")
file(GLOB sources ${SOURCES}/*/*.c)
set(text "")
foreach(source ${sources})
  file(STRINGS ${source} lines REGEX "${definition}")
  foreach(line ${lines})
    string(REGEX REPLACE "${definition}" "WF_OP_LIST(\\1)\n" entry "${line}")
    string(APPEND text ${entry})
  endforeach()
endforeach()
file(WRITE ${OUTPUT}.new "${text}")
configure_file(${OUTPUT}.new ${OUTPUT} COPYONLY)
