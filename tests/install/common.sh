# shellcheck shell=bash
# What the checks of this folder share. Each works in $work, which is outside the checkout.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cc=${CC:-cc}
cmake=${CMAKE:-cmake}
strict=(-Wall -Wextra -Wpedantic -Wpadded -Werror)
file_formats=1
unset LD_LIBRARY_PATH

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# needed_by FILE: the shared libraries that it names, one a line.
needed_by() {
    readelf -d "$1" | sed -nE 's/.*NEEDED.*\[(.*)\]/\1/p'
}

# use_tree PREFIX: has pkg-config and CMake find the Weft that is installed there.
use_tree() {
    CMAKE_PREFIX_PATH=$1
    PKG_CONFIG_PATH=$(dirname "$(find "$1" -name weft.pc)")
    export CMAKE_PREFIX_PATH PKG_CONFIG_PATH
    libdir=$(realpath "$(pkg-config --variable=libdir weft)")
    [[ $libdir == "$(realpath "$1")"/* ]] || fail "weft.pc points outside its tree, to $libdir"
    read -ra cflags < <(pkg-config --cflags weft)
}

# Builds train.c in the current folder, in each way that a user might, and runs it.
train_with_tree() {
    echo "Training through pkg-config and find_package: shared, static and fully static"
    local shared static folder
    read -ra shared < <(pkg-config --libs weft)
    read -ra static < <(pkg-config --static --libs weft)
    "$cc" -std=c11 "${strict[@]}" "${cflags[@]}" -DFILE_FORMATS=$file_formats -c "$here/train.c"
    "$cc" train.o -o with_shared "${shared[@]}" -Wl,-rpath,"$libdir"
    # The whole archive, to show that weft.pc names all that any part of it needs.
    "$cc" train.o -o with_static -Wl,--whole-archive "$libdir/libweft.a" -Wl,--no-whole-archive \
        "${static[@]/#-lweft/-l:libweft.a}"
    "$cmake" -S "$here" -B project -DFILE_FORMATS=$file_formats >/dev/null
    "$cmake" --build project >/dev/null
    for folder in . project; do
        "$folder/with_shared"
        "$folder/with_static"
        [[ $(needed_by "$folder/with_shared") == *libweft.so.1* ]] ||
            fail "$folder/with_shared is linked statically"
        [[ $(needed_by "$folder/with_static") != *libweft* ]] ||
            fail "$folder/with_static needs the shared library"
    done

    # glibc warns of any dlopen() in such a program.
    "$cc" -static train.o -o fully_static "${static[@]}" 2>link.log || fail "$(<link.log)"
    [[ -z $(needed_by fully_static) ]] || fail "the fully static program needs shared libraries"
    ./fully_static
    [[ $(./fully_static auto) == *"fully static"* ]] ||
        fail "the fully static program does not decline the CUDA module"

    "$cc" -std=c11 "${strict[@]}" "${cflags[@]}" -D_GNU_SOURCE "$here/isolated.c" -o isolated -ldl
    [[ $(WEFT_CUDA_MODULE=./absent ./isolated "$libdir/libweft.so.1") == *./absent* ]] ||
        fail "in a namespace of its own, the library does not look for the CUDA module"
}

# run_command PREFIX
run_command() {
    [[ $("$1/bin/weft" --version) == "weft $(pkg-config --modversion weft)" ]] ||
        fail "the installed command does not run"
}
