# The tests of the golden files, and write_golden, which adds the files that are missing.
if(NOT TARGET test_golden)
  return()
endif()
add_executable(write_golden golden/writer/test_write.c golden/writer/extra_rows.c
                            golden/files.c golden/trainers.c)
target_link_libraries(write_golden PRIVATE op_rows)
set_source_files_properties(golden/files.c golden/writer/test_write.c PROPERTIES
                            COMPILE_DEFINITIONS GOLDEN_FOLDER="${CMAKE_CURRENT_LIST_DIR}/files")

if(TARGET weft_cuda_sim)
  weft_add_simulated_test(cuda/golden/files 1 test_golden files)
endif()
