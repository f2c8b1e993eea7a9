#!/usr/bin/env bash
# usage: run.sh [PREFIX COMMAND...]        for example: run.sh memcreep run --
#
# Runs each host bare, then under the prefix, each in an empty directory. A host passes when
# the bare run behaves as expected and the prefixed run has the same exit status and result.
# Paths in the prefix's arguments must be absolute.
#
#   ONLY=REGEX   run only the hosts whose names match
#   TIMEOUT=20   seconds allowed for each run, descendants included
#   PYTHON=...   interpreter for the py_ hosts (default python3)
#   STRICT=1     tell death by signal N from exit status 128+N
#   KEEP=1       keep the temporary directory, with each run's output
set -u
here=$(cd "$(dirname "$0")" && pwd)
prefix=("$@")
[[ ${1:-} == */* ]] && prefix[0]=$(realpath -s "$1")
work=$(mktemp -d)
trap '[[ -n ${KEEP:-} ]] || rm -rf "$work"' EXIT
[[ -n ${KEEP:-} ]] && echo "keeping $work"
bin=$work/bin
python=$("${PYTHON:-python3}" -c 'import sys; print(sys.executable)') || exit 2
passed=0 failed=0
ulimit -c 0

build() (
    set -e
    cd "$here"
    mkdir -p "$bin/plugins/nested"
    flags=(-O1 -g -Wall -Wextra -fno-builtin -pthread)
    library=("${flags[@]}" -shared -fPIC)
    for name in supervise fork spawn descriptors threads stacks contract signals limits allocators plain; do
        cc "${flags[@]}" $name.c -o "$bin/$name" -ldl
    done
    c++ "${flags[@]}" -std=c++17 cxx.cpp -o "$bin/cxx"
    cc "${flags[@]}" -static plain.c -o "$bin/plain_static"
    cc "${flags[@]}" -DOWN_MALLOC plain.c -o "$bin/plain_own_malloc"
    cc "${library[@]}" shim.c -o "$bin/libshim.so" -ldl
    for i in 1 2; do cc "${library[@]}" -DDIGIT=$i layer.c -o "$bin/liblayer$i.so" -ldl; done
    cc "${library[@]}" plugin.c -o "$bin/plugins/nested/libnested.so" -ldl -Wl,--enable-new-dtags,-rpath,'$ORIGIN/nested'
    for i in {0..19}; do cp "$bin/plugins/nested/libnested.so" "$bin/plugins/libplugin$i.so"; done
    for name in loader lifetime; do
        cc "${flags[@]}" $name.c -o "$bin/$name" -L"$bin" -Wl,--no-as-needed -llayer1 -llayer2 -ldl \
            -Wl,--enable-new-dtags,-rpath,'$ORIGIN:$ORIGIN/plugins'
    done
)

# attempt DIRECTORY COMMAND...   leaves status, result and output in DIRECTORY
attempt() {
    local dir=$1
    shift
    mkdir -p "$dir/cwd" && : >"$dir/result"
    (cd "$dir/cwd" && HOST_RESULT=$dir/result "$bin/supervise" "${TIMEOUT:-20}" "$dir/status" env "$@") \
        <<<"standard input" 2>&1 | cat >"$dir/output"
}

comparable_status() {
    local kind number
    read -r kind number <"$1/status"
    if [[ $kind == signal && -z ${STRICT:-} ]]; then echo "exit $((128 + number))"; else echo "$kind $number"; fi
}

fail() {
    echo "FAIL $1: $2$(<"$3/status"); result: $(tr '\n' ' ' <"$3/result")"
    failed=$((failed + 1))
}

# host NAME EXPECTED_STATUS [VARIABLE=VALUE...] COMMAND...
host() {
    local name=$1 expected=$2 variables=()
    shift 2
    [[ $name =~ ${ONLY:-.} ]] || return 0
    while [[ $1 =~ ^[A-Z_]+= ]]; do variables+=("$1") && shift; done
    local bare=$work/$name/bare under=$work/$name/prefixed
    attempt "$bare" "${variables[@]}" "$@"
    if [[ $(<"$bare/status") == "exit 77" ]]; then
        echo "skip $name: not available here"
        return
    elif [[ $(<"$bare/status") != "$expected" || $(sort -u "$bare/result") != ok ]]; then
        fail "$name" "broken without the prefix: " "$bare"
        return
    fi
    if ((${#prefix[@]})); then
        attempt "$under" "${variables[@]}" "${prefix[@]}" "$@"
        if [[ $(comparable_status "$bare") != "$(comparable_status "$under")" ]] || ! cmp -s "$bare/result" "$under/result"; then
            fail "$name" "bare $expected, prefixed " "$under"
            return
        fi
    fi
    echo "pass $name"
    passed=$((passed + 1))
}

modes() {
    local program=$1 mode
    shift
    for mode; do host "${program}_$mode" "exit 0" "$bin/$program" "$mode"; done
}

# with_allocator NAME SONAME SIZE_QUERY
with_allocator() {
    if [[ -z $(LD_PRELOAD=$2 env true 2>&1) ]]; then
        host "preload_$1" "exit 0" "LD_PRELOAD=$2" "$bin/allocators" "$3"
    elif [[ preload_$1 =~ ${ONLY:-.} ]]; then
        echo "skip preload_$1: $2 is not installed"
    fi
}

build
(($? == 0)) || { echo "the hosts did not build" >&2; exit 2; }

for name in plain plain_static plain_own_malloc; do host $name "exit 0" "$bin/$name" --help "" "a b*" $'\xff'; done
modes fork threads atfork raw loader
modes spawn fork vfork shell exec
modes descriptors daemon close dup2 no_stdio chdir
modes threads churn cancel stack_min stack_32k main_exits
modes stacks ucontext deep backtrace jit
modes loader churn runpath scope dlerror cuda deepbind lock_order constructor
modes cxx operators exceptions register_frame
modes contract errno failures shapes mmap many
modes signals handlers inherited sigwait storm
modes limits exhaust start_limited no_files file_size unshare
host start_preinit "exit 3" "$bin/lifetime" preinit
host end_return "exit 3" "$bin/lifetime" return
host end__exit "exit 4" "$bin/lifetime" _exit
host end_abort "signal 6" "$bin/lifetime" abort
host end_segv "signal 11" "$bin/lifetime" segv
for name in TERM KILL USR1; do
    host "end_sig${name,,}" "signal $(kill -l $name)" "SIGNAL=$(kill -l $name)" "$bin/lifetime" signal
done
host preload_shim "exit 0" "LD_PRELOAD=$bin/libshim.so" "$bin/loader" shim
with_allocator jemalloc libjemalloc.so.2 sallocx
with_allocator tcmalloc libtcmalloc_minimal.so.4 tc_malloc_size
with_allocator mimalloc libmimalloc.so.2 mi_usable_size
for name in mp_fork mp_spawn mp_forkserver hooks_are_free tracers own_tracemalloc coroutines greenlets \
    subinterpreters code_churn deep foreign_threads list_libraries; do
    interpreter=$python
    # Debian's greenlet is for Debian's interpreter.
    [[ $name == greenlets ]] && ! "$python" -c 'import greenlet' 2>/dev/null && [[ -x /usr/bin/python3 ]] && interpreter=/usr/bin/python3
    host "py_$name" "exit 0" "$interpreter" "$here/python_hosts.py" $name
done

echo "$passed passed, $failed failed"
((failed == 0 && passed > 0))
