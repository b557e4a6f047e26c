#!/bin/bash
# The emulator hands us every program that an emulated one starts, as `-0 NAME FILE ARGUMENT...`.
# AArch64 programs go back to it. Compilers and the machine's other tools run as they are.
if [[ $(od -An -j18 -N2 -tu2 "$3") -eq 183 ]]; then
    exec "${0%/*}/../qemu/bin/qemu-execve-aarch64" "$@"
fi
exec -a "$2" "${@:3}"
