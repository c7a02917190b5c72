# What is installed, by component. Each file finds the others from where it lies, so an installed
# tree can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/weft)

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

install(TARGETS weft weft_static EXPORT weft-targets
        LIBRARY COMPONENT library NAMELINK_COMPONENT development
        RUNTIME COMPONENT library
        ARCHIVE COMPONENT development
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/weft COMPONENT library)
install(DIRECTORY include/weft TYPE INCLUDE COMPONENT development)

install(EXPORT weft-targets NAMESPACE weft:: DESTINATION ${package_folder} COMPONENT development)
write_basic_package_version_file(weft-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/weft-config.cmake ${PROJECT_BINARY_DIR}/weft-config-version.cmake
        DESTINATION ${package_folder} COMPONENT development)

file(RELATIVE_PATH headers_from_libraries ${CMAKE_INSTALL_FULL_LIBDIR}
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN link_names " -l" private_libraries)
function(weft_install_pkg_config name component)
  configure_file(cmake/${name}.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
          COMPONENT ${component})
endfunction()
weft_install_pkg_config(weft development)

install(TARGETS weft_distributed EXPORT distributed-targets LIBRARY COMPONENT distributed
        RUNTIME COMPONENT distributed ARCHIVE COMPONENT distributed)
install(EXPORT distributed-targets NAMESPACE weft:: DESTINATION ${package_folder}
        COMPONENT distributed)
weft_install_pkg_config(weft-distributed distributed)

foreach(module cuda nccl)
  if(TARGET weft_${module})
    install(TARGETS weft_${module} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT ${module})
  endif()
endforeach()

if(TARGET weft_command)
  file(RELATIVE_PATH libraries_from_programs ${CMAKE_INSTALL_FULL_BINDIR}
       ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(weft_command PROPERTIES
                        INSTALL_RPATH "${weft_own_folder}/${libraries_from_programs}")
  install(TARGETS weft_command RUNTIME COMPONENT command)
endif()
