//! A C++ program with iostreams, regex, threads and exceptions.

use orc_tests::{Compiler, Form, Program, Run, own_file};

#[track_caller]
fn check(compiler: Compiler, form: Form, level: &str) {
    let source = own_file("tests/programs/settings.cpp");
    let program = Program::new([source]).compiler(compiler).flags([level]);
    program.jit(form, &[]).outcome().agrees_with(&program.native().outcome());
}

#[test]
fn from_clang_objects() {
    check(Compiler::Clang, Form::Objects, "-O2");
}

#[test]
fn from_gcc_objects() {
    check(Compiler::Gcc, Form::Objects, "-O2");
}

/// Nothing is inlined, so there are thousands of COMDAT groups.
#[test]
fn from_unoptimised_gcc_objects() {
    check(Compiler::Gcc, Form::Objects, "-O0");
}

#[test]
fn from_bitcode() {
    check(Compiler::Clang, Form::Bitcode, "-O2");
}
