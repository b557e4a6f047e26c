#!/bin/bash
# Runs `[-0 NAME] FILE ARGUMENT...` in the emulator, with pages of ORC_PAGE_SIZE bytes.
#
# The emulator hands us, in the longer form, every program that an emulated one starts. Compilers
# and the machine's other tools run as they are, and find the machine's own libraries.
if [[ $1 == -0 && $(od -An -j18 -N2 -tu2 "$3") -ne 183 ]]; then
    unset LIBRARY_PATH
    exec -a "$2" "${@:3}"
fi
emulator=("${0%/*}/../qemu/bin/qemu-execve-aarch64")
if ((ORC_PAGE_SIZE > 4096)); then
    # LD_PRELOAD would reach the emulated program too.
    emulator=(/lib64/ld-linux-x86-64.so.2 --preload "${0%/*}/large_pages.so" "${emulator[@]}")
fi
QEMU_EXECVE=$0 exec "${emulator[@]}" "$@"
