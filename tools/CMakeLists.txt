# The `weft` command. Its target has another name, because the library has that one.
add_compile_definitions(_GNU_SOURCE)
if(NOT WEFT_FILE_FORMATS)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(weft_command ${sources})
target_include_directories(weft_command PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(weft_command PRIVATE example_common)
set_target_properties(weft_command PROPERTIES OUTPUT_NAME weft)
if(WIN32)
  enable_language(RC)
  target_sources(weft_command PRIVATE windows/weft.rc)
  # Windows looks for a DLL beside the program.
  set_target_properties(weft_command PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()
