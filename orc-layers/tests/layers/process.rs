//! Living in someone else's process: its threads, its forks, its memory and its use of LLVM.

use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;

use orc_layers::llvm_sys::error_handling::{
    LLVMInstallFatalErrorHandler, LLVMResetFatalErrorHandler,
};
use orc_layers::llvm_sys::target::LLVMCreateTargetData;
use orc_layers::llvm_sys::target_machine::LLVMGetTargetFromName;
use orc_layers::{Context, Error, Level};

use crate::modules::returning;
use crate::support::*;

#[test]
fn a_small_stack_is_enough() {
    silently(|| {
        let depth = 3000;
        let text = format!(
            "@deep = global {}i8{} zeroinitializer",
            "[1 x ".repeat(depth),
            "]".repeat(depth)
        );
        let bitcode = clang("-xc++ -g", CXX_PROGRAM);
        let work = move || {
            for input in [text.as_bytes(), &bitcode] {
                let module = module(input);
                module.interface().unwrap();
                build(module, Level::O2);
            }
            assert!(matches!(cause(compile(module(UNSELECTABLE))), Error::Fatal { .. }));
        };
        std::thread::Builder::new().stack_size(32 << 10).spawn(work).unwrap().join().unwrap();
    });
}

#[test]
fn both_sides_of_a_fork_go_on_compiling() {
    silently(|| {
        let (context, done) = (Context::new(), AtomicBool::new(false));
        let statuses: Vec<_> = std::thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    compile(returning(&context, 1)).unwrap();
                }
            });
            // SAFETY: the child leaves by `_exit`, or by the alarm if it hangs.
            let statuses = (0..20).map(|_| unsafe {
                let child = libc::fork();
                if child == 0 {
                    libc::alarm(60);
                    libc::_exit(compile(returning(&context, 2)).is_err().into());
                }
                let mut status = -1;
                libc::waitpid(child, &mut status, 0);
                status
            });
            let statuses = statuses.collect();
            done.store(true, Ordering::Relaxed);
            statuses
        });
        assert_eq!(statuses, [0; 20]);
    });
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn memory_stays_flat() {
    silently(|| {
        // SAFETY: this only reads the allocator's counters.
        let allocated = || unsafe { libc::mallinfo2().uordblks + libc::mallinfo2().hblkhd };
        let bitcode = clang("-xc++ -O1", CXX_PROGRAM);
        let rounds = |count| {
            for round in 0..count {
                build(returning(&Context::new(), round), Level::O2);
                compile(module(&bitcode)).unwrap();
            }
            allocated()
        };
        let before = rounds(100);
        let growth = rounds(1000).saturating_sub(before);
        assert!(growth < 64 << 10, "grew by {growth} bytes");
    });
}

#[test]
fn the_list_of_targets_never_grows_under_another_thread() {
    silently(|| {
        // SAFETY: the name is a C string, and no other thread is using LLVM.
        let is_listed = |name: &CStr| unsafe { !LLVMGetTargetFromName(name.as_ptr()).is_null() };
        Context::new().with_raw(|_| ()).unwrap();
        assert!(is_listed(c"aarch64") && is_listed(c"x86-64"));
    });
}

extern "C" fn exit_with_7(_: *const c_char) {
    // SAFETY: ending the process is always allowed.
    unsafe { libc::_exit(7) }
}

fn fail_outside_this_crate() {
    // SAFETY: a malformed layout is a fatal error, which is the point.
    unsafe { LLVMCreateTargetData(c"nonsense".as_ptr()) };
}

/// Fails outside this crate while another thread is inside it.
fn fail_meanwhile() {
    let (entered, wait) = mpsc::channel();
    std::thread::spawn(move || {
        Context::new().with_raw(|_| {
            entered.send(()).unwrap();
            loop {
                std::thread::park();
            }
        })
    });
    wait.recv().unwrap();
    fail_outside_this_crate();
}

fn check_own_handler_is_called(fail: fn()) {
    let output = isolated(|| {
        // SAFETY: no other thread is using LLVM.
        unsafe { LLVMInstallFatalErrorHandler(Some(exit_with_7)) };
        assert!(matches!(cause(compile(module(UNSELECTABLE))), Error::Fatal { .. }));
        println!("survived");
        fail();
    });
    let output = output.expect("the handler ends the process");
    assert!(String::from_utf8_lossy(&output.stdout).contains("survived"));
    assert_eq!(output.status.code(), Some(7));
}

#[test]
fn another_users_handler_is_put_back() {
    check_own_handler_is_called(fail_outside_this_crate);
}

#[test]
fn another_users_handler_is_called_while_ours_is_installed() {
    check_own_handler_is_called(fail_meanwhile);
}

#[test]
fn another_users_error_with_no_handler_ends_the_process() {
    let output = isolated(fail_meanwhile).expect("LLVM ends the process");
    assert!(String::from_utf8_lossy(&output.stderr).starts_with("LLVM ERROR: "));
    assert!(!output.status.success());
}

#[test]
fn another_user_cannot_remove_our_handler_between_modules() {
    silently(|| {
        compile(module(ANSWER)).unwrap();
        // SAFETY: no other thread is using LLVM.
        unsafe { LLVMResetFatalErrorHandler() };
        assert!(matches!(cause(compile(module(UNSELECTABLE))), Error::Fatal { .. }));
    });
}
