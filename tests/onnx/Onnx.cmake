if(NOT TARGET test_onnx)
  return()
endif()

# One test reads the importer's table of ops, whose header includes the generated parser's.
target_include_directories(test_onnx SYSTEM PRIVATE ${onnx_generated})

# So that test_memory.c can fail each piece of a region too.
if(TARGET test_faults)
  target_sources(test_onnx PRIVATE faults/pieces.c)
  weft_wrap(test_onnx ${pieces})
endif()

if(WEFT_SANITIZE)
  target_compile_definitions(test_onnx PRIVATE WF_TEST_SANITIZED)
endif()

if(TARGET weft_cuda_sim)
  weft_add_simulated_test(cuda/onnx/numerics 1 test_onnx numerics)
  weft_add_simulated_test(cuda/onnx/control 1 test_onnx control)
  weft_add_simulated_test(cuda/onnx/export 1 test_onnx export large_weights_go_to_a_second_file)
endif()

if(WEFT_PROGRAMS AND CMAKE_SYSTEM_NAME STREQUAL Linux) # for peers/onnx_export.py
  add_library(export_plans MODULE peers/export_plans.c)
  target_include_directories(export_plans PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(export_plans PRIVATE weft::weft ${CMAKE_DL_LIBS})
endif()
