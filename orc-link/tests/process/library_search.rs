use std::path::{Path, PathBuf};

use orc_core::Executor;
use orc_link::{InProcess, LibrarySearchError, expand_linker_script, find_library};
use tempfile::TempDir;

const BINARY: &str = "\x7fELF\0";

fn tree(files: &[(&str, &str)]) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    for (name, contents) in files {
        let path = root.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents.replace("ROOT", root.path().to_str().unwrap())).unwrap();
    }
    root
}

/// Searches `a` and then `b`, and gives the files' names below the root, or the error.
fn search(root: &TempDir, name: &str) -> String {
    let relative = |path: &PathBuf| path.strip_prefix(root).unwrap().display().to_string();
    match find_library(name, &["a", "b"].map(|it| root.path().join(it))) {
        Ok(files) => files.iter().map(relative).collect::<Vec<_>>().join(" "),
        Err(error) => error.to_string(),
    }
}

#[test]
fn the_first_directory_wins_and_in_it_the_shared_library() {
    let names = "a/libx.a a/libx.so a/liby.a b/liby.so b/libm.a a/libv.so.9 a/libv.so.10 \
        a/libv.so.11-gdb.py a/libw.so.1 b/libw.a a/libd.so/file b/libd.a";
    let root = tree(&names.split_whitespace().map(|name| (name, BINARY)).collect::<Vec<_>>());
    let found = ["x", "y", "m", ":libx.a", "v", "w", "d"].map(|name| search(&root, name)).join(" ");
    assert_eq!(found, "a/libx.so a/liby.a b/libm.a a/libx.a a/libv.so.10 b/libw.a b/libd.a");
    assert_eq!(search(&root, "absent"), "cannot find library -labsent");
}

#[test]
fn scripts_are_expanded_and_cycles_end() {
    let script = "/* GROUP ( no ) */\r\nOUTPUT_FORMAT(elf64-x86-64, b, c)\n\
        SEARCH_DIR(\"=ROOT/c\"); GROUP ( ROOT/one.so/**/AS_NEEDED(\"t w o\", -linner) -lfar )";
    let root = tree(&[
        ("a/libouter.so", script),
        ("b/libinner.so", "INPUT(beside.o -louter -linner -l:beside.o)"),
        ("one.so", BINARY),
        ("b/t w o", BINARY),
        ("a/beside.o", BINARY),
        ("b/beside.o", BINARY),
        ("c/libfar.a", "!<arch>\n"),
    ]);
    assert_eq!(search(&root, "outer"), "one.so b/t w o b/beside.o a/beside.o c/libfar.a");
}

#[test]
fn a_bad_script_is_named_with_its_fault() {
    for (script, fault) in [
        ("GROUP ( missing.so )", "cannot find missing.so"),
        ("INPUT(-lmissing)", "cannot find -lmissing"),
        ("GROUP ( AS_NEEDED ( )", "unclosed parenthesis"),
        ("GROUP ( /*/", "unclosed comment"),
        ("GROUP ( \"a", "unclosed string"),
        ("INPUT() SECTIONS { }", "unsupported command SECTIONS"),
        ("INPUT() )", "expected a command"),
    ] {
        let message = search(&tree(&[("a/libbad.so", script)]), "bad");
        assert!(message.ends_with(&format!("libbad.so: {fault}")), "{message}");
    }
}

#[test]
fn a_file_given_directly_is_expanded_only_if_it_is_a_script() {
    let root = tree(&[("s", "INPUT(empty text.ll)"), ("empty", ""), ("text.ll", "; INPUT(x)\n")]);
    let files = ["empty", "text.ll"].map(|name| root.path().join(name));
    assert_eq!(expand_linker_script(&root.path().join("s"), &[]).unwrap(), files);
    assert_eq!(expand_linker_script(&files[1], &[]).unwrap(), files[1..]);
    let error = expand_linker_script(&root.path().join("absent"), &[]).unwrap_err();
    assert!(matches!(error, LibrarySearchError::Unreadable { .. }));
}

#[test]
fn the_systems_libraries_are_found_in_a_form_that_can_be_used() {
    let is_archive = |path: &Path| path.extension().is_some_and(|it| it == "a");
    for name in ["m", "c", "stdc++", "atomic", "pthread", "dl", "rt", "gcc_s", ":libm.so.6"] {
        let files = find_library(name, &[]).unwrap();
        assert!(!files.is_empty());
        for file in files.iter().filter(|file| !is_archive(file)) {
            // SAFETY: the system's libraries are harmless.
            unsafe { InProcess::new().open_library(file) }.unwrap();
        }
    }
    let from_compiler = crate::support::compiler(false).arg("-print-file-name=libgcc.a").output();
    let from_compiler = String::from_utf8(from_compiler.unwrap().stdout).unwrap();
    assert_eq!(find_library("gcc", &[]).unwrap(), [Path::new(from_compiler.trim())]);
}

#[test]
fn a_thin_member_that_is_a_pipe_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let made = std::process::Command::new("mkfifo").arg(directory.path().join("pipe.o")).status();
    assert!(made.unwrap().success());
    let bytes = format!("!<thin>\n{:48}{:<10}`\n", "pipe.o/", 0);
    let archive = orc_link::Archive::parse(directory.path().join("thin.a"), bytes).unwrap();
    let message = archive.member(0).unwrap_err().to_string();
    assert!(message.contains("pipe.o: not a regular file"), "{message}");
}
