# A user's project, which is built against an installed Weft.
cmake_minimum_required(VERSION 3.16)
project(user C)
find_package(weft 1.0 REQUIRED)

add_compile_definitions(FILE_FORMATS=${FILE_FORMATS})
add_executable(with_shared train.c)
target_link_libraries(with_shared PRIVATE weft::weft)
add_executable(with_static train.c)
target_link_libraries(with_static PRIVATE weft::weft_static)
if(TARGET weft::distributed)
  add_executable(one_rank one_rank.c)
  target_link_libraries(one_rank PRIVATE weft::distributed)
endif()
