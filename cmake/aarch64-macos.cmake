# A toolchain file: builds for macOS on Apple's processors with the `zig` on the PATH.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
set(CMAKE_C_COMPILER zig cc -target aarch64-macos)
set(CMAKE_C_FLAGS_INIT -fno-sanitize=undefined) # which Zig turns on in code that is not optimised
foreach(step CREATE APPEND)
  set(CMAKE_C_ARCHIVE_${step} "zig ar q <TARGET> <OBJECTS>")
endforeach()
set(CMAKE_C_ARCHIVE_FINISH "")
# Apple's tool for changing a library's paths is not at hand, and is needed only to install.
set(CMAKE_INSTALL_NAME_TOOL false)
