file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(weft-bench ${sources})
target_include_directories(weft-bench PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(weft-bench PRIVATE example_common weft::distributed)
