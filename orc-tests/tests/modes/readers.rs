//! What is read of a module's bitcode, and by how many readers.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use orc_jit::orc_cod::{Alone, LazyLayer, LazyOptions};
use orc_jit::orc_core::{Layer, Responsibility};
use orc_jit::orc_layers::extract::{DebugInfo, Form, Reader, Recipe};
use orc_jit::orc_link::InProcess;
use orc_jit::{Level, Module};

use crate::support::{Recorder, add, adding, changed, jit, unary};

/// A function of over 2,000 instructions that goes to one of two labels through a table.
fn interpreter(n: usize) -> String {
    let steps: String = (0..2000).map(|n| format!("%x{} = add i64 %x{n}, 1\n", n + 1)).collect();
    format!(
        "@table{n} = internal constant [2 x ptr] [ptr blockaddress(@run{n}, %a), ptr blockaddress(@run{n}, %b)]
         define i64 @run{n}(i64 %x0) {{
           %slot = getelementptr ptr, ptr @table{n}, i64 %x0
           %label = load volatile ptr, ptr %slot
           indirectbr ptr %label, [label %a, label %b]
         a: ret i64 {n}
         b: {steps} ret i64 %x2000 }}\n"
    )
}

/// More than readers may forget, each called when the first reader has been retired.
#[test]
fn interpreters_keep_their_labels_whichever_reader_gives_them() {
    let text: String = (0..6)
        .map(|n| interpreter(n) + &adding(&format!("f{n}"), 1, Some(&format!("run{n}"))))
        .collect();
    let below = Recorder::new(Level::O0);
    let layers: [Arc<dyn Layer<Module>>; 2] =
        [below.lazy(LazyOptions::default()), below.split(100)];
    for layer in layers {
        let jit = jit();
        add(&jit, layer, &text);
        for n in 0..6 {
            let function = unary(&jit, &format!("f{n}"));
            assert_eq!([function.call(-1), function.call(0)], [n, 2001]);
        }
    }
}

/// A plan from a cache may ask for that.
#[test]
fn a_label_without_its_function_is_an_error() {
    let taker = "define ptr @taker() { ret ptr blockaddress(@run0, %b) }";
    let bitcode = Module::parse(interpreter(0) + taker).unwrap().to_bitcode().unwrap();
    let reader = Reader::open("labels".into(), bitcode, DebugInfo::Keep).unwrap();
    let outline = reader.outline().unwrap();
    let id = |name: &str| outline.ids().find(|&id| outline[id].name[..] == *name.as_bytes());
    let [table, taker, run] = ["table0", "taker", "run0"].map(|name| id(name).unwrap());
    let copy = |roots: &[_]| {
        let form = |id| if roots.contains(&id) { Form::Exported } else { Form::Declaration };
        reader.copy(&Recipe::new(roots, &form))
    };
    for holder in [table, taker] {
        let error = copy(&[holder]).unwrap_err().to_string();
        assert!(error.contains("a label in `run0`"), "{error}");
    }
    let whole = copy(&[table, taker, run]).unwrap().to_text().unwrap();
    assert_eq!(whole.matches("blockaddress(@run0").count(), 3);
}

/// Notes the context of each piece, and stays in `emit` until the piece's caller has gone on.
struct Lingering {
    next: Arc<Recorder>,
    contexts: Mutex<HashSet<String>>,
    afterwards: Mutex<Option<Box<dyn FnOnce() + Send>>>,
}

impl Layer<Module> for Lingering {
    fn emit(&self, responsibility: Responsibility, module: Module) {
        self.contexts.lock().unwrap().insert(format!("{:?}", module.context()));
        self.next.emit(responsibility, module);
        let afterwards = self.afterwards.lock().unwrap().take();
        afterwards.into_iter().for_each(|work| std::thread::spawn(work).join().unwrap());
    }
}

#[test]
fn a_reader_is_free_as_soon_as_its_piece_has_been_compiled() {
    let (jit, next) = (jit(), Recorder::new(Level::O0));
    let below =
        Arc::new(Lingering { next, contexts: Mutex::default(), afterwards: Mutex::default() });
    let options = changed(LazyOptions::default(), |it| it.partitioner = Arc::new(Alone));
    let lazy = LazyLayer::new(Arc::new(InProcess::new()), below.clone(), options);
    add(&jit, Arc::new(lazy), &(adding("f", 1, None) + &adding("g", 2, None)));
    let [f, g] = ["f", "g"].map(|name| unary(&jit, name));
    *below.afterwards.lock().unwrap() = Some(Box::new(move || assert_eq!(g.call(0), 2)));
    assert_eq!(f.call(0), 1);
    assert_eq!(below.next.pieces(), "f | g");
    assert_eq!(below.contexts.lock().unwrap().len(), 1);
}

#[test]
fn the_sizes_of_bodies_are_known_without_reading_them() {
    for triple in ["x86_64-linux-gnu", "arm64-apple-macosx"] {
        let text = format!("target triple = \"{triple}\"\ndeclare i64 @foreign(i64)\n")
            + &adding("small", 1, Some("foreign")).replace("(i64 %x0) {", "(i64 %x0) !note !0 {")
            + &format!("!0 = !{{!\"{}\"}}", "n".repeat(1000))
            + &adding("large", 10_000, None)
            + &adding("medium", 100, None).replace("define", "define available_externally");
        let bitcode = Module::parse(text).unwrap().to_bitcode().unwrap();
        let reader = Reader::open("sizes".into(), bitcode.clone(), DebugInfo::Keep).unwrap();
        let outline = reader.outline().unwrap();
        let mut sizes = outline.body_sizes(&bitcode);
        sizes.sort_by_key(|&(_, size)| size);
        let names = sizes.iter().map(|&(id, _)| str::from_utf8(&outline[id].name).unwrap());
        assert!(names.eq(["small", "medium", "large"]), "{sizes:?}");
        assert!((bitcode.len() * 9 / 10..bitcode.len()).contains(&sizes[2].1), "{sizes:?}");
        assert_eq!(outline.body_sizes(&bitcode[..bitcode.len() / 2]), []);
    }
}

/// With debug information, the task waits for threads of its own, and a fork waits for the task.
#[test]
#[cfg(target_arch = "x86_64")] // An emulated test cannot start itself.
fn a_fork_can_come_while_a_module_is_studied() {
    struct Forking(Arc<dyn Layer<Module>>);
    impl Layer<Module> for Forking {
        fn emit(&self, responsibility: Responsibility, module: Module) {
            std::thread::spawn(|| Module::unparsed("empty", "").screen());
            // Time for the fork to begin. If it is later, it comes during the study or after it.
            std::thread::sleep(std::time::Duration::from_millis(200));
            self.0.emit(responsibility, module);
        }
    }
    if !orc_tests::is_alone(&[]) {
        return;
    }
    // SAFETY: it only ends this process if it hangs.
    unsafe { libc::alarm(120) };
    let functions: String = (0..32).map(|n| adding(&format!("f{n}"), 1000, None)).collect();
    let debug_info = r#"
        !llvm.dbg.cu = !{!0}  !llvm.module.flags = !{!2}
        !0 = distinct !DICompileUnit(language: DW_LANG_C, file: !1, emissionKind: FullDebug)
        !1 = !DIFile(filename: "f.c", directory: "")
        !2 = !{i32 2, !"Debug Info Version", i32 3}"#;
    let (jit, below) = (jit(), Recorder::new(Level::O0));
    add(&jit, Arc::new(Forking(below.split(2000))), &(functions + debug_info));
    assert_eq!(unary(&jit, "f31").call(1), 1001);
}
