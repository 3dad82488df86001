#!/bin/sh
# races.sh RACES: run races.c under a cap, and check that all of it was recorded. The memscope that
# is installed in PATH's Python folds and reads the trace.
set -eu
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
mkdir "$folder/run" "$folder/windows"
ln -sf "$(python -c 'import memscope; print(*memscope.__path__)')/memscope-fold" "$(dirname "$1")/"
# Older TSan runtimes cannot start under the address randomisation of newer kernels.
plain=$(setarch -R true 2>/dev/null && echo setarch -R || true)
# A window's header is mapped anew under threads that may store to it, and TSan calls that a write.
printf 'race:ms_file_close\nrace:start_file\n' >"$folder/known"
LD_BIND_NOW=1 MEMSCOPE_RUN=$folder/run MEMSCOPE_MAX_SIZE=16777216 \
    TSAN_OPTIONS="halt_on_error=1 suppressions=$folder/known" \
    $plain env LD_PRELOAD="$(dirname "$1")/libmemscope_recorder.so" "$1" "$folder/windows"
memscope summary --json "$folder/run" | tee "$folder/summary"
grep -q '"complete": true.*"detail_from_step": [0-9].*"allocs": 700000,' "$folder/summary"
