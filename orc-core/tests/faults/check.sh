#!/bin/sh
# Plants each fault of faults.txt in a copy of the workspace, and checks that its test fails.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../../.." && pwd)
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
tar -C "$root" --exclude='./target*' --exclude=./.git -cf - . | tar -C "$copy" -xmf -
cd "$copy"
export RUSTFLAGS='--cfg shuttle -A warnings' CARGO_TARGET_DIR="$root/target/faults" RUST_BACKTRACE=0

shuttle() {
    cargo test --quiet -p orc-core --test shuttle "$@" </dev/null >log 2>&1
}

stop() {
    cat log
    echo "$1"
    exit 1
}

shuttle || stop "the tests fail with no fault planted"
grep -v '^#' "$here/faults.txt" | while read -r test file fault; do
    source=orc-core/src/$file
    cp "$source" original
    sed "$fault" original >"$source"
    cmp -s original "$source" && stop "$test: the fault no longer applies"
    shuttle --no-run || stop "$test: the fault does not compile"
    shuttle -- --exact "$test" && stop "$test: the fault was missed"
    echo "$test: found"
    cp original "$source"
done
