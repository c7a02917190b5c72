# Each source here is one program. common/ has what they share.
file(GLOB programs CONFIGURE_DEPENDS *.c)
file(GLOB shared CONFIGURE_DEPENDS common/*.c)
add_library(example_common STATIC ${shared})
target_link_libraries(example_common PUBLIC weft::weft m)

foreach(source ${programs})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE example_common)
endforeach()
foreach(name fashion_mlp fashion_cnn char_gpt)
  target_link_libraries(${name} PRIVATE weft::distributed)
endforeach()
target_link_libraries(gpt2 PRIVATE PkgConfig::jansson) # for config.json
target_link_libraries(serve PRIVATE Threads::Threads)

# These check their own results, and need no data.
if(WEFT_TESTS)
  foreach(name custom_op cached_statistics physics_informed)
    if(TARGET ${name})
      add_test(NAME examples/${name} COMMAND ${name})
    endif()
  endforeach()
  if(NOT CMAKE_CROSSCOMPILING)
    add_test(NAME examples/char_gpt
             COMMAND ${PROJECT_SOURCE_DIR}/tests/examples/check_char_gpt $<TARGET_FILE:char_gpt>)
    add_test(NAME examples/tabular
             COMMAND ${PROJECT_SOURCE_DIR}/tests/examples/check_tabular $<TARGET_FILE:tabular>)
  endif()
endif()

# The README's program must build and learn.
if(WEFT_TESTS)
  set(readme ${PROJECT_SOURCE_DIR}/README.md)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${readme})
  file(READ ${readme} text)
  string(REGEX MATCH "```c\n([^`]*)```" sample "${text}")
  file(GENERATE OUTPUT readme.c CONTENT "${CMAKE_MATCH_1}")
  add_executable(readme ${CMAKE_CURRENT_BINARY_DIR}/readme.c)
  target_link_libraries(readme PRIVATE weft::weft)
  add_test(NAME examples/readme COMMAND readme)
  set_tests_properties(examples/readme PROPERTIES PASS_REGULAR_EXPRESSION "^loss 0\\.00")
endif()
