#!/bin/bash
# run.sh [SECONDS [TARGET...]]: fuzz each target for so long, by default all for 30. `make fuzz` calls this.
# The corpus grows from run to run in $FUZZ_DIR. As root it installs clang; otherwise that must be there.
set -euo pipefail
cd "$(dirname "$0")/../../.."
# shellcheck source=../../packages.sh
. tests/packages.sh
export PATH=$PWD/.venv/bin:$PATH FUZZ_DIR=${FUZZ_DIR:-build/fuzz}
seconds=${1:-30} targets=("${@:2}")
[ ${#targets[@]} -gt 0 ] ||
    read -ra targets < <(python -c 'from tests.faults.fuzz.targets import *; print(*TARGETS, "c-drmaa1 c-drmaa2")')

fuzz_python() {
    python -c 'import atheris' 2>/dev/null || python -m pip install -q atheris
    [ -e "$FUZZ_DIR/harvested" ] || {
        pytest -q -p tests.faults.fuzz.harvest -m 'not lab and not slow' tests/{formats,matching,config} \
            tests/adapters/test_{slurm,gridengine,htcondor,lsf,pbs,torque}.py &&
            touch "$FUZZ_DIR/harvested"
    }
    python -m tests.faults.fuzz.explore "$@" -max_len=30000
}

fuzz_c() {
    local binding=${1#c-} sources=broker/drmaa/c
    ((EUID != 0)) || need clang libclang-rt-dev
    clang -std=gnu11 -D_GNU_SOURCE -g -O1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
        -Wl,--wrap=daemon_connect,--wrap=usleep -I $sources -o "$FUZZ_DIR/$1" \
        "tests/faults/fuzz/c/$binding.c" $sources/wire/*.c "$sources/$binding"/*.c &&
        python -m tests.faults.fuzz.c_seeds "$1" &&
        "$FUZZ_DIR/$1" "$FUZZ_DIR/corpus/$1" "${@:2}" -max_len=9000
}

mkdir -p "$FUZZ_DIR"/{logs,findings}
for target in "${targets[@]}"; do
    rm -f "$FUZZ_DIR/findings/$target"-*
    log=$FUZZ_DIR/logs/$target fuzz=fuzz_python
    [[ $target != c-* ]] || fuzz=fuzz_c
    $fuzz "$target" -max_total_time="$seconds" -timeout=120 -report_slow_units=120 -print_final_stats=1 \
        -artifact_prefix="$FUZZ_DIR/findings/$target-" >"$log" 2>&1 ||
        cp "$log" "$FUZZ_DIR/findings/$target-log.txt"
    printf '%-22s %9s executions\n' "$target" "$(sed -n 's/^stat::number_of_executed_units: *//p' "$log")"
done
if find "$FUZZ_DIR/findings" -name '*.txt' | grep .; then
    echo "Each of these tells of a finding, and its input lies beside it." >&2
    exit 1
fi
