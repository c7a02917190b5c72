# What `cpack` makes: one tarball of everything, and a .deb of each component, so that the CPU
# packages depend on neither CUDA nor MPI.
set(CPACK_GENERATOR TGZ)
find_program(WEFT_DPKG_SHLIBDEPS dpkg-shlibdeps)
if(WEFT_DPKG_SHLIBDEPS AND NOT WIN32 AND NOT APPLE
   AND CMAKE_VERSION VERSION_GREATER_EQUAL 3.20) # for PRIVATE_DIRS, below
  list(APPEND CPACK_GENERATOR DEB)
endif()
set(CPACK_PACKAGE_VERSION ${PROJECT_VERSION})
string(TOLOWER ${CMAKE_SYSTEM_NAME} system_name)
set(CPACK_PACKAGE_FILE_NAME weft-${PROJECT_VERSION}-${system_name}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The Weft authors" CACHE STRING "The packages' maintainer")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
# Whatever the packager's umask is.
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE
                                                GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${PROJECT_BINARY_DIR})
# The parts share private structs, so each depends on the exact version of those that it needs.
set(CPACK_DEBIAN_ENABLE_COMPONENT_DEPENDS ON)

# weft_package(COMPONENT NAME SECTION DESCRIPTION [COMPONENT THAT IT NEEDS...])
macro(weft_package component name section description)
  string(TOUPPER ${component} key)
  set(CPACK_DEBIAN_${key}_PACKAGE_NAME ${name})
  set(CPACK_DEBIAN_${key}_PACKAGE_SECTION ${section})
  set(CPACK_COMPONENT_${key}_DESCRIPTION ${description})
  set(CPACK_COMPONENT_${key}_DEPENDS ${ARGN})
endmacro()

weft_package(library libweft${PROJECT_VERSION_MAJOR} libs "The shared library.")
weft_package(development libweft-dev libdevel "The headers and the static library." library)
weft_package(command weft science "The command that inspects, runs and converts models." library)
weft_package(distributed libweft-distributed libs "Training on several processes." library)
weft_package(cuda libweft-cuda libs "The module for NVIDIA GPUs." library)
weft_package(nccl libweft-nccl libs "The module that connects GPUs." cuda distributed)

# Installing a library runs ldconfig, and packages that link it learn from `shlibs` what they need.
function(weft_add_library_controls key library)
  set(folder ${PROJECT_BINARY_DIR}/debian/${library})
  file(WRITE ${folder}/triggers "activate-noawait ldconfig\n")
  file(WRITE ${folder}/shlibs "${library} ${PROJECT_VERSION_MAJOR} "
                              "${CPACK_DEBIAN_${key}_PACKAGE_NAME} (>= ${PROJECT_VERSION})\n")
  set(CPACK_DEBIAN_${key}_PACKAGE_CONTROL_EXTRA ${folder}/triggers ${folder}/shlibs PARENT_SCOPE)
endfunction()
weft_add_library_controls(LIBRARY libweft)
weft_add_library_controls(DISTRIBUTED libweft_distributed)

# Only static linking needs these.
if(onnx IN_LIST weft_folders)
  set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_RECOMMENDS
      "libjansson-dev, libpcre2-dev, zlib1g-dev, libprotobuf-c-dev")
elseif(WEFT_FILE_FORMATS)
  set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_RECOMMENDS "libjansson-dev, libpcre2-dev, zlib1g-dev")
endif()

include(CPack)
