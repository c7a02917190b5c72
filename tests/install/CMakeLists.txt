# A user's project, which check_install builds against the installed package.
cmake_minimum_required(VERSION 3.16)
project(user C)
find_package(weft REQUIRED)

add_executable(with_shared user.c)
target_link_libraries(with_shared PRIVATE weft::weft)
add_executable(with_static user.c)
target_link_libraries(with_static PRIVATE weft::weft_static)
add_executable(one_rank one_rank.c)
target_link_libraries(one_rank PRIVATE weft::distributed)
