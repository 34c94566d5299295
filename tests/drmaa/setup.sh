#!/bin/sh
# Install the third-party DRMAA suites and clients, where an ordinary user can run them. Needs root; safe to repeat.
set -eu
# shellcheck source=../packages.sh
. "$(dirname "$0")/../packages.sh"
umask 022

suites=/var/tmp/broker-drmaa
here=$(cd "$(dirname "$0")" && pwd)
clients='drmaa==0.7.9 ruffus==3.0.0 gevent snakemake snakemake-executor-plugin-drmaa==0.1.5 pytest hatchling'

mkdir -p $suites
cd $suites
exec 9>lock
flock 9

need gcc libc6-dev binutils python3-venv python3-dev

# Debian's Python, since the project's own may lie in a private home. It gets the project's dependencies too.
/usr/bin/python3 -c '
import sys, tomllib
print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], *sys.argv[1].split(), sep="\n")
' "$clients" <"$here/../../pyproject.toml" >wanted.txt
if ! cmp -s wanted.txt installed.txt; then
    /usr/bin/python3 -m venv venv
    venv/bin/pip install -q -r wanted.txt
    cp wanted.txt installed.txt
fi

# fetch NAME: run fetch_NAME in an empty directory, and keep what it leaves in `kept`.
fetch() {
    [ ! -d "$1" ] || return 0
    rm -rf fetching
    mkdir -p fetching/kept
    (cd fetching && "fetch_$1")
    mv fetching/kept "$1"
    rm -rf fetching
}

fetch_python_suite() {
    $suites/venv/bin/pip download -q --no-deps --no-binary drmaa drmaa==0.7.9
    tar xf drmaa-0.7.9.tar.gz -C kept --strip-components 2 --no-same-owner drmaa-0.7.9/test
    chmod -R a+rX kept
}

# Grid Engine's library, header and examples, unpacked since slim images leave documentation out.
fetch_debian_library() {
    apt update
    apt -o APT::Sandbox::User=root download gridengine-drmaa1.0 gridengine-drmaa-dev
    for package in *.deb; do dpkg -x "$package" all; done
    mv all/usr/lib/gridengine-drmaa/* all/usr/share/doc/gridengine-drmaa-dev/examples kept
    gunzip kept/examples/*.gz
}

# The source package, through a list of sources of our own, so that the machine's stays as it is.
fetch_c_suite() {
    apt update
    # shellcheck disable=SC2016  # apt fills this in
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' | head -n 1)
    echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror bookworm main" >sources.list
    mkdir -p lists/partial
    set -- -o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=- -o APT::Sandbox::User=root \
        -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD"
    apt "$@" update
    apt "$@" source --tar-only --download-only gridengine || true # some mirrors lack Debian's patches
    tar xf gridengine_*.orig.tar.gz -C kept --no-same-owner --transform 's|.*/||' --wildcards '*/japi/test_drmaa.c'
    tar xf gridengine_*.orig.tar.gz -C kept --no-same-owner --strip-components 3 --wildcards '*/jdrmaa/test'
    chmod -R a+rX kept
}

fetch python_suite
fetch debian_library
fetch c_suite
