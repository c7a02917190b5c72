# A script: cmake -DSOURCES=FOLDER -DOUTPUT=FILE -P ListOps.cmake
#
# A source under src/ops registers its ops by defining a NULL-terminated array named wf_NAME_ops.
# This writes a line for each such array, for src/ops/registry.c. An unchanged file is not touched.
include(${CMAKE_CURRENT_LIST_DIR}/ListArrays.cmake)
set(definition "^const weft_op \\*const (wf_[a-z0-9_]+_ops)\\[\\] =.*")
weft_list_arrays(text ${SOURCES} "${definition}" WF_OP_LIST)
file(WRITE ${OUTPUT}.new "${text}")
configure_file(${OUTPUT}.new ${OUTPUT} COPYONLY)
