# What find_package(weft) reads. weft::distributed is packaged apart, so it may be absent.
include(${CMAKE_CURRENT_LIST_DIR}/weft-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/distributed-targets.cmake OPTIONAL)
