# A toolchain file: builds for macOS on Apple's processors with the `zig` on the PATH.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
set(CMAKE_C_COMPILER zig cc -target aarch64-macos)
# Zig's sanitizer is on unless the code is optimised.
set(CMAKE_C_FLAGS_INIT -fno-sanitize=undefined)
