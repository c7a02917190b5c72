# Whole models as generated C. The stage `targets` of CI runs the large ones, and other toolchains.
if(NOT TARGET example_common OR NOT WEFT_ONNX OR CMAKE_CROSSCOMPILING OR WIN32)
  weft_leave_out("tests/targets" "it needs a native build with the examples and ONNX")
  return()
endif()
add_executable(record_model targets/record.c targets/models.c)
target_include_directories(record_model PRIVATE ${PROJECT_SOURCE_DIR}/bench
                                                ${PROJECT_SOURCE_DIR}/examples)
target_compile_definitions(record_model
                           PRIVATE IMPORTED_MODEL="${CMAKE_CURRENT_LIST_DIR}/imported.onnx")
target_link_libraries(record_model PRIVATE example_common)
add_test(NAME targets/small_models
         COMMAND ${CMAKE_CURRENT_LIST_DIR}/check_models $<TARGET_FILE:record_model> tcc
                 tiny lstm imported jacobian vmap cholesky lbfgs)
