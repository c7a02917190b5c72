# The table of builders in the manual: a test that it is true, and the target `manual_table`, which
# writes it anew.
find_package(Python3 COMPONENTS Interpreter)
if(NOT Python3_FOUND)
  weft_leave_out("The check of the manual's table of ops" "it needs Python 3")
  return()
endif()

file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/weft/*.h)
set(script ${CMAKE_CURRENT_LIST_DIR}/watch_builders.py)
set(watched ${CMAKE_CURRENT_BINARY_DIR}/watched_builders)
add_custom_command(OUTPUT ${watched}.c ${watched}.options DEPENDS ${script} ${headers} VERBATIM
                   COMMAND Python3::Interpreter ${script} ${PROJECT_SOURCE_DIR}/include/weft
                           ${watched}.c ${watched}.options)

add_executable(test_manual manual/test_op_table.c ${watched}.c)
target_link_libraries(test_manual PRIVATE test_support op_rows)
target_link_options(test_manual PRIVATE LINKER:@${watched}.options)
target_compile_definitions(test_manual PRIVATE PAGE_PATH="${PROJECT_SOURCE_DIR}/docs/ops/README.md")
add_test(NAME manual/op_table COMMAND test_manual)
set_tests_properties(manual/op_table PROPERTIES LABELS cpu TIMEOUT 600)
if(TARGET weft_cuda_sim)
  weft_add_simulated_test(cuda/manual/op_table 1 test_manual)
endif()

add_custom_target(manual_table COMMAND ${CMAKE_COMMAND} -E env WEFT_WRITE_MANUAL=1
                                       $<TARGET_FILE:test_manual> DEPENDS test_manual)
