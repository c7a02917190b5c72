# The ONNX importer's dependency, protobuf-c, and the parser that it generates from our schema.
pkg_check_modules(protobuf_c REQUIRED IMPORTED_TARGET libprotobuf-c)
find_program(WEFT_PROTOC_C protoc-c)
if(NOT WEFT_PROTOC_C)
  message(FATAL_ERROR "protoc-c is missing: install it (Debian's protobuf-c-compiler), "
                      "or set WEFT_ONNX=OFF")
endif()
list(APPEND weft_dependencies PkgConfig::protobuf_c)
list(APPEND weft_folders onnx)

# While configuring, so that linters find the header before anything is built.
set(onnx_schema ${PROJECT_SOURCE_DIR}/src/onnx/schema.proto)
set(onnx_generated ${PROJECT_BINARY_DIR}/generated)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${onnx_schema})
if(${onnx_schema} IS_NEWER_THAN ${onnx_generated}/schema.pb-c.c)
  file(MAKE_DIRECTORY ${onnx_generated})
  execute_process(COMMAND ${WEFT_PROTOC_C} --proto_path=${PROJECT_SOURCE_DIR}/src/onnx
                          --c_out=${onnx_generated} ${onnx_schema} RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "protoc-c could not compile ${onnx_schema}")
  endif()
endif()

function(weft_add_onnx_parser target)
  target_sources(${target} PRIVATE ${onnx_generated}/schema.pb-c.c)
  target_include_directories(${target} SYSTEM PRIVATE ${onnx_generated})
  # The generated wrappers assert, and the library never does.
  set_source_files_properties(${onnx_generated}/schema.pb-c.c PROPERTIES COMPILE_DEFINITIONS NDEBUG)
endfunction()
