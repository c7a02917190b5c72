# shellcheck shell=bash
# What the scripts share: finding and installing packages, and building. Source it from the root.

build=${WEFT_BUILD:-build}
jobs=${WEFT_JOBS:-$(getconf _NPROCESSORS_ONLN)}
missing_packages=()

# need PACKAGE COMMAND...: the Debian package is missing unless the command succeeds.
need() {
    "${@:2}" >/dev/null 2>&1 || missing_packages+=("$1")
}

need_build_tools() {
    need build-essential "${CC:-cc}" --version
    need cmake cmake --version
    need ninja-build ninja --version
    need pkg-config pkg-config --version
    need libjansson-dev pkg-config --exists jansson
    need libpcre2-dev pkg-config --exists libpcre2-8
    need zlib1g-dev pkg-config --exists zlib
    need libprotobuf-c-dev pkg-config --exists libprotobuf-c
    need protobuf-c-compiler protoc-c --version
}

need_test_tools() {
    need g++ "${CXX:-c++}" --version
    need check pkg-config --exists check
    need python3 python3 --version
    need tcc tcc -v
}

need_mpi() {
    need libopenmpi-dev mpicc --version
    need openmpi-bin mpirun --version
}

install_missing() {
    ((${#missing_packages[@]})) || return 0
    echo "Missing: ${missing_packages[*]}"
    local as_root=(env DEBIAN_FRONTEND=noninteractive)
    if ! command -v apt-get >/dev/null; then
        echo "Those are Debian's names. Install your system's equivalents, then run this again." >&2
        return 1
    elif ((EUID != 0)); then
        if ! command -v sudo >/dev/null; then
            echo "As root, run: apt-get install ${missing_packages[*]}" >&2
            return 1
        fi
        as_root=(sudo "${as_root[@]}")
    fi
    echo "Installing them with apt-get."
    # One unreachable source fails the update, although the others may have all that is needed.
    "${as_root[@]}" apt-get update -qq || true
    "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${missing_packages[@]}" >/dev/null
    missing_packages=()
}

# install_torch FOLDER: sets $torch to a Python that has PyTorch. That is $WEFT_TORCH if it is set,
# and otherwise conda-forge's, in FOLDER.
install_torch() {
    torch=${WEFT_TORCH:-$1/bin/python}
    ! "$torch" -c 'import torch' 2>/dev/null || return 0
    if [[ -n ${WEFT_TORCH:-} ]] || ! command -v micromamba >/dev/null; then
        echo "Install micromamba, or set WEFT_TORCH to a Python that has PyTorch." >&2
        return 1
    fi
    # Without a bound, the solver prefers the newest Python to the newest PyTorch.
    micromamba create --yes --quiet --prefix "$1" --channel conda-forge 'pytorch-cpu>=2.13' numpy pip
}

# configure [CMAKE OPTION...]. A folder that is already configured keeps its generator.
configure() {
    local generator=(-G Ninja)
    [[ ! -f $build/CMakeCache.txt ]] || generator=()
    cmake -S . -B "$build" "${generator[@]}" --no-warn-unused-cli --log-level=WARNING "$@"
}

# compile [TARGET...]
compile() {
    cmake --build "$build" --parallel "$jobs" --target "${@:-all}"
}

# run_tests [CTEST OPTION...]
run_tests() {
    (cd "$build" && ctest --output-on-failure --no-tests=error --parallel "$jobs" "$@")
}
