# Each source here is one program. common/ has what they share.
add_compile_definitions(_GNU_SOURCE)
file(GLOB programs CONFIGURE_DEPENDS *.c)
file(GLOB shared CONFIGURE_DEPENDS common/*.c)
if(WIN32)
  list(FILTER shared EXCLUDE REGEX "/paths\\.c$")
  # Windows looks for a DLL beside the program.
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
else()
  list(FILTER shared EXCLUDE REGEX "_on_windows\\.c$")
endif()
add_library(example_common STATIC ${shared})
target_link_libraries(example_common PUBLIC weft::weft m)
if(WIN32) # MinGW's pthreads, which also has clock_gettime(), is linked in so that it needs no DLL
  target_link_libraries(example_common PUBLIC -l:libwinpthread.a)
endif()

foreach(source ${programs})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE example_common)
endforeach()
# These write the C that the Makefile beside each one compiles for its target.
add_executable(firmware_model firmware/model.c firmware/sensor.c)
add_executable(web_model web/model.c)
foreach(name firmware_model web_model)
  target_link_libraries(${name} PRIVATE weft::weft m)
endforeach()
foreach(name fashion_mlp fashion_cnn char_gpt)
  target_link_libraries(${name} PRIVATE weft::distributed)
endforeach()
target_link_libraries(gpt2 PRIVATE PkgConfig::jansson) # for config.json
if(NOT WIN32)
  find_package(Threads REQUIRED)
  target_link_libraries(serve PRIVATE Threads::Threads)
endif()

# These check their own results, and need no data.
if(WEFT_TESTS)
  foreach(name custom_op cached_statistics physics_informed pendulum_mpc pendulum_sac)
    if(TARGET ${name})
      add_test(NAME examples/${name} COMMAND ${name})
    endif()
  endforeach()
  if(NOT CMAKE_CROSSCOMPILING)
    add_test(NAME examples/char_gpt
             COMMAND ${PROJECT_SOURCE_DIR}/tests/examples/check_char_gpt $<TARGET_FILE:char_gpt>)
    add_test(NAME examples/audio_effect
             COMMAND ${PROJECT_SOURCE_DIR}/tests/examples/check_audio_effect
                     $<TARGET_FILE:audio_effect>)
    add_test(NAME examples/firmware
             COMMAND ${PROJECT_SOURCE_DIR}/tests/examples/check_firmware ${PROJECT_BINARY_DIR})
    add_test(NAME examples/gaussian_process
             COMMAND ${PROJECT_SOURCE_DIR}/tests/examples/check_gaussian_process
                     $<TARGET_FILE:gaussian_process>)
    add_test(NAME examples/tabular
             COMMAND ${PROJECT_SOURCE_DIR}/tests/examples/check_tabular $<TARGET_FILE:tabular>)
  endif()
endif()
