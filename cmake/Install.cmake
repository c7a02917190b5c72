# Installs the libraries and headers, weft.pc, and the package that find_package(weft) reads.
include(CMakePackageConfigHelpers)

# Once installed, the static library names its dependencies plainly, so that users of the shared
# one need none of their development packages.
set(link_names "")
foreach(dependency ${weft_dependencies})
  if(dependency STREQUAL "Threads::Threads")
    set(dependency pthread)
  elseif(dependency STREQUAL "ZLIB::ZLIB")
    set(dependency z)
  elseif(dependency MATCHES "^PkgConfig::(.+)")
    set(dependency ${${CMAKE_MATCH_1}_LIBRARIES})
  endif()
  list(APPEND link_names ${dependency})
endforeach()
set_target_properties(weft_static PROPERTIES INTERFACE_LINK_LIBRARIES
  "$<BUILD_INTERFACE:${weft_dependencies}>;$<INSTALL_INTERFACE:${link_names}>")

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/weft)
install(TARGETS weft weft_static EXPORT weft)
install(DIRECTORY include/weft TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)
install(EXPORT weft NAMESPACE weft:: FILE weft-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(weft-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/weft-config-version.cmake DESTINATION ${package_folder})

# weft.pc finds the rest from where it lies, so an installed tree can be moved.
file(RELATIVE_PATH headers_from_libraries ${CMAKE_INSTALL_FULL_LIBDIR}
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN link_names " -l" private_libraries)
configure_file(cmake/weft.pc.in weft.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/weft.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
