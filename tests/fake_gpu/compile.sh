# shellcheck shell=sh
# How the libraries are compiled. Sourced by build and with-fake-gpu, which set `here` to this folder.
# shellcheck disable=SC2154

# Signatures are fixed by the real interfaces, so many parameters go unused. Calls stay real calls, so that
# cudaMalloc shows in the stack of the driver call that it makes.
compile() {
    ${CC:-cc} -std=gnu11 -O1 -g -fPIC -fexceptions -fno-optimize-sibling-calls -fno-strict-aliasing -pthread \
        -Wall -Wextra -Wno-unused-parameter -I"$here" "$@"
}

# usage: shared_library OUT SONAME SOURCES_AND_FLAGS...
# -Bsymbolic keeps a library's calls to itself away from preloaded hooks. nodelete keeps its state after dlclose.
shared_library() {
    library=$1/$2 soname=$2
    shift 2
    compile -shared -Wl,-Bsymbolic,-z,nodelete,-z,defs,-soname,"$soname" -o "$library" "$@" -ldl
}

# usage: build_driver OUT EXTRA_SOURCES...
build_driver() {
    folder=$1
    shift
    shared_library "$folder" libcuda.so.1 "$here"/driver/*.c "$here/cards.c" "$@"
    shared_library "$folder" libnvidia-ml.so.1 "$here/nvml.c" "$here/cards.c"
    ln -sf libcuda.so.1 "$folder/libcuda.so"
    ln -sf libnvidia-ml.so.1 "$folder/libnvidia-ml.so"
}
