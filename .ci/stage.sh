# shellcheck shell=bash
# How each stage starts. Stages run from the root, and build under build-ci.
set -euo pipefail
source scripts/common.sh
export NINJA_STATUS='[%f/%t %es] '
# A stage with nothing to check on this machine says why, and exits with this status.
export not_needed=77

# These are OFF only if .ci/run was told to leave them out.
export with_cuda=${WEFT_CI_CUDA:-ON} with_mpi=${WEFT_CI_MPI:-ON}

# The suites that run again on the CUDA simulator with unproven paths on.
export compared_with_cpu='ops/table|nn/devices|nn/mixed_precision|nn/transformer|exec/random_graphs'

# install_peers REQUIREMENTS_FILE: sets $python to one that has PyTorch and those packages.
install_peers() {
    install_torch "$PWD/build-ci/torch"
    # The packages go into a layer of their own, so a Python that WEFT_TORCH names is not changed.
    python=$PWD/build-ci/peers/bin/python
    local print_packages='import sysconfig; print(sysconfig.get_path("purelib"))'
    "$torch" -m venv build-ci/peers
    "$torch" -c "$print_packages" >"$("$python" -c "$print_packages")/torch.pth"
    "$python" -m pip install --quiet --disable-pip-version-check -r "$1"
}

# project_files [PATTERN...]: tracked files and new ones, each followed by a zero byte.
project_files() {
    git -c safe.directory="$PWD" ls-files -z --cached --others --exclude-standard -- "$@"
}

# compile_tests: the test programs, and neither the shared libraries nor anything that needs nvcc.
compile_tests() {
    local targets
    mapfile -t targets < <(cmake --build "$build" --target help |
        sed -nE 's/^(test_\w+|fuzz_\w+|weft_\w+_sim): phony$/\1/p')
    compile "${targets[@]}"
}

# configure_cross TOOLCHAIN ARCHIVER COMPILER [CMAKE OPTION...]: builds the library's dependencies
# for another system, and configures $build with them and cmake/TOOLCHAIN.cmake.
configure_cross() {
    need dpkg-dev dpkg-source --version
    install_missing
    local prefix=$PWD/build-ci/cross/${build##*/}
    tests/cross/build_dependencies "$prefix" "$2" "$3"
    export PKG_CONFIG_LIBDIR=$prefix/lib/pkgconfig
    configure "-DCMAKE_TOOLCHAIN_FILE=cmake/$1.cmake" "-DCMAKE_PREFIX_PATH=$prefix" \
        -DWEFT_WERROR=ON "${@:4}"
}

# run_cross_tests [CTEST OPTION...]: ends by saying what this system's build and tests left out.
run_cross_tests() {
    local notes=$PWD/$build/left_out_of_run.txt
    : >"$notes"
    WEFT_TEST_LEFT_OUT=$notes run_tests "$@"
    echo "Left out:"
    sort -u "$build/left_out_of_build.txt" "$notes" | sed 's/^/  /'
}

need_wine() {
    need gcc-mingw-w64-x86-64 x86_64-w64-mingw32-gcc --version
    need wine test -x /usr/bin/wine
    need wine64 test -x /usr/lib/wine/wine64
}

start_wine() {
    # Wine keeps its files in a folder of ours, and does not offer to download .NET or a browser.
    export WINEPREFIX=$PWD/build-ci/cross/wine WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml='
    export LC_ALL=C.UTF-8
    mkdir -p "$WINEPREFIX"
    # Otherwise Wine starts its services for each test. They end by themselves after a minute of rest.
    wineserver --persistent=60 || true
    wineboot --init >"$build/wineboot.log" 2>&1
}

need_webassembly() {
    need clang clang --version
    need lld wasm-ld --version
    need wasi-libc test -f /usr/include/wasm32-wasi/math.h
    need libclang-rt-dev-wasm32 test -f "$(clang --target=wasm32-wasi -print-libgcc-file-name 2>&1)"
    need nodejs node --version
}
