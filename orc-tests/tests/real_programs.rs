//! Real C programs do in `orc` what they do when the system linker links them.

use std::ffi::OsStr;

use orc_tests::real::{self, bzip2_file};
use orc_tests::{Form, Program, Run, executor_command, own_file};

/// Indexes, joins, triggers, window functions, JSON, dates, rollback and the integrity check.
const SQL_TOUR: &str = "
    CREATE TABLE words(n INTEGER REFERENCES numbers, word TEXT COLLATE NOCASE);
    CREATE INDEX by_word ON words(word);
    CREATE TRIGGER spell AFTER DELETE ON numbers BEGIN
        INSERT INTO words VALUES (old.n - 1, printf('%X-%.2f', old.square, old.n / 7.0));
    END;
    DELETE FROM numbers WHERE n % 97 = 0;
    BEGIN; DELETE FROM words; ROLLBACK;
    SELECT word, square, sum(n) OVER (ORDER BY word) FROM words JOIN numbers USING (n);
    SELECT json_group_array(n) ->> '$[2]', date('2000-02-28', '+2 days') FROM words;
    PRAGMA integrity_check;";

#[track_caller]
fn check(program: &Program, form: Form, arguments: &[impl AsRef<OsStr>]) {
    check_with(program, form, &[], arguments);
}

#[track_caller]
fn check_with(program: &Program, form: Form, options: &[&str], arguments: &[impl AsRef<OsStr>]) {
    let outcome = program.jit(form, options).args(arguments).outcome();
    outcome.agrees_with(&program.native().args(arguments).outcome());
}

fn check_sqlite(form: Form) {
    check(&real::sqlite(), form, &[real::SQLITE_QUERY, SQL_TOUR]);
}

fn check_lua(form: Form) {
    check(&real::lua(), form, &[real::lua_script()]);
}

fn check_bzip2(form: Form) {
    check(&real::bzip2(), form, &["--stdout".into(), bzip2_file("sample1.ref")]);
    check(&real::bzip2(), form, &["-dc".into(), bzip2_file("sample2.bz2")]);
}

#[test]
fn sqlite_from_objects() {
    check_sqlite(Form::Objects);
}

#[test]
fn sqlite_from_bitcode() {
    check_sqlite(Form::Bitcode);
}

#[test]
fn lua_from_objects() {
    check_lua(Form::Objects);
}

#[test]
fn lua_from_bitcode() {
    check_lua(Form::Bitcode);
}

#[test]
fn sqlite_and_lua_in_another_process() {
    let options = ["--executor", executor_command()];
    check_with(&real::sqlite(), Form::Objects, &options, &[real::SQLITE_QUERY, SQL_TOUR]);
    check_with(&real::lua(), Form::Objects, &options, &[real::lua_script()]);
}

#[test]
fn bzip2_from_objects() {
    check_bzip2(Form::Objects);
}

#[test]
fn bzip2_from_bitcode() {
    check_bzip2(Form::Bitcode);
}

/// Runs `program` in both modes that compile on demand, without and with debug information.
#[track_caller]
fn check_on_demand(program: Program, options: &[&str], arguments: &[impl AsRef<OsStr>]) {
    let native = program.native().args(arguments).outcome();
    // Unoptimised, which is as debug builds are, and far quicker to make.
    let debug_build = program.clone().flags(["-g", "-O0"]);
    for (program, debugger) in [(program, None), (debug_build, Some("-g"))] {
        for mode in ["--mode=lazy", "--mode=tiered"] {
            let options: Vec<_> = options.iter().copied().chain([mode]).chain(debugger).collect();
            program.jit(Form::Bitcode, &options).args(arguments).outcome().agrees_with(&native);
        }
    }
}

#[test]
fn sqlite_on_demand() {
    check_on_demand(real::sqlite(), &["-O1", "--passes=none"], &[real::SQLITE_QUERY]);
}

#[test]
fn lua_on_demand() {
    check_on_demand(real::lua(), &[], &[real::lua_script()]);
}

#[test]
fn cpp_on_demand() {
    let program = Program::new([own_file("tests/programs/settings.cpp")]);
    check_on_demand(program.flags(["-O2"]), &["-O1"], &[""; 0]);
}
