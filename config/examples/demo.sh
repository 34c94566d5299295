#!/bin/sh
# Place the example jobs over two sites of different size, both on this machine. Nothing is left behind.
set -eu
program=$(realpath "$(command -v "${1:-broker}")")
examples=$(realpath "$(dirname "$0")")
BROKER_HOME=$(mktemp -d)
export BROKER_HOME
trap '"$program" stop >/dev/null 2>&1; rm -rf "$BROKER_HOME"' EXIT

cat >"$BROKER_HOME/broker.toml" <<EOF
[sites.small]
scheduler = "direct"
spool = "$BROKER_HOME/small"
cpus = 2
memory = "4G"

[sites.large]
scheduler = "direct"
spool = "$BROKER_HOME/large"
cpus = 6
memory = "64G"
EOF
mkdir "$BROKER_HOME/work"
cd "$BROKER_HOME/work"
cp "$examples/words.jsdl" "$examples/words.txt" "$examples/primes.sh" .

broker() { "$program" "$@"; }
show() {
    printf '\n$ %s\n' "$1"
    eval "$1"
}

show 'broker sites'
show 'broker submit words.jsdl'
show 'broker submit --mem 48G --name hungry -- echo only one site has 48G'
show 'broker submit --gpus h100:16 -- nvidia-smi 2>&1 || true'
show 'broker submit --array 1-12 primes.sh -- {index}'
show 'broker why 3.12'
show 'broker wait 1 2 3'
show 'broker ps --all --expand'
show 'head -3 counts.txt'
show 'broker logs 2'
show 'cat primes-1.txt primes-12.txt'
