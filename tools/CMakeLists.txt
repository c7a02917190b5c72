# The `weft` command. Its target has another name, because the library has that one.
if(NOT WEFT_FILE_FORMATS)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(weft_command ${sources})
target_include_directories(weft_command PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(weft_command PRIVATE example_common)

# It finds the library from where it lies, so an installed tree can be moved.
file(RELATIVE_PATH libraries_from_programs ${CMAKE_INSTALL_FULL_BINDIR}
     ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(weft_command PROPERTIES OUTPUT_NAME weft
                                              INSTALL_RPATH "$ORIGIN/${libraries_from_programs}")
install(TARGETS weft_command)
