use std::io::{self, Write};
use std::time::Duration;

use orc_jit::orc_layers::DumpError;
use orc_jit::{Artifact, Dump, Jit, Level, MemoryUsage, Mode, Module, Name};
use orc_tests::{Fixture, entries};

use crate::support::*;

const SUM: &str = "@zeros = global [3000 x i8] zeroinitializer
    define i64 @sum(i64 %x) { %y = add i64 7000, 700  ret i64 %y }";

fn named(name: &str) -> Module {
    Module::parse(SUM).unwrap().with_name(name)
}

impl Write for Seen<u8> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        bytes.iter().for_each(|&byte| self.push(byte));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn listeners_hear_of_what_is_compiled_linked_and_freed_and_the_totals_agree() {
    in_every_mode(|builder, mode| {
        let (compiled, linked, freed) = (Seen::new(), Seen::new(), Seen::new());
        let (on_compiled, on_linked, on_freed) = (compiled.clone(), linked.clone(), freed.clone());
        let builder = (builder.on_compiled(move |it| on_compiled.push(it.clone())))
            .on_linked(move |it| on_linked.push(it.clone()))
            .on_freed(move |it| on_freed.push(it.clone()));
        let jit = builder.build().unwrap();
        let tracker = add_module(&jit, named("query"));
        assert_eq!((compiled.take().len(), jit.memory_usage()), (0, MemoryUsage::default()));
        assert_eq!(call_hot(&jit, "sum", 0), 7700);

        let (compiled, linked) = (compiled.take(), linked.take());
        let has_sum = |names: &[Name]| names.iter().any(|it| it.as_bytes().starts_with(b"sum"));
        let levels = compiled.iter().filter(|it| has_sum(&it.functions)).flat_map(|it| it.level);
        let expected =
            if mode == Mode::Tiered { &[Level::O0, Level::O2][..] } else { &[Level::O2] };
        assert_eq!(levels.collect::<Vec<_>>(), expected);
        assert_eq!(compiled.len(), linked.len());
        for it in &compiled {
            assert_eq!(it.module, "query".into());
            assert!(![it.verify, it.optimize, it.codegen].contains(&Duration::ZERO));
            assert!(linked.iter().any(|linked| linked.object.bytes() == it.object.bytes()));
        }
        let zeros = ("zeros".into(), jit.lookup("zeros").unwrap().address().unwrap());
        assert!(linked.iter().any(|it| it.symbols.contains(&zeros) && it.time > Duration::ZERO));
        let MemoryUsage { code, data, .. } = jit.memory_usage();
        assert_eq!(code, linked.iter().map(|it| it.usage.code).sum::<u64>());
        assert_eq!(data, linked.iter().map(|it| it.usage.data).sum::<u64>());
        assert!((1..1000).contains(&code) && (3000..4000).contains(&data));

        let handle = unary(&jit, "sum");
        tracker.remove();
        assert!(freed.take().is_empty());
        drop(handle);
        assert_eq!(
            (freed.take().len(), jit.memory_usage()),
            (linked.len(), MemoryUsage::default())
        );
    });
}

#[test]
fn the_log_has_one_line_for_each_event_whatever_the_names() {
    in_every_mode(|builder, _| {
        let log = Seen::new();
        let jit = builder.log(log.clone()).build().unwrap();
        add_module(&jit, named("two\nlines"));
        call_hot(&jit, "sum", 0);
        drop(jit);
        let log = String::from_utf8(log.take()).unwrap();
        let counts = ["compiled", "linked", "freed"].map(|event| {
            log.lines().filter(|it| it.starts_with(&format!("{event} two\\nlines"))).count()
        });
        assert_eq!(counts, [log.lines().count() / 3; 3], "{log}");
        let phrases = [" at O2: verify ", ", optimize ", ", codegen ", " bytes: sum", ": link "];
        assert!(phrases.iter().all(|phrase| log.contains(phrase)), "{log}");
    });
}

#[test]
fn dumps_go_to_a_writer() {
    in_every_mode(|builder, _| {
        let [before, after] = [Seen::new(), Seen::new()];
        let builder = builder.dump(Dump::to_writer(before.clone()).of([Artifact::Ir]));
        let builder = builder.dump(Dump::to_writer(after.clone()).of([Artifact::OptimizedIr]));
        let jit = builder.build().unwrap();
        add_module(&jit, named("query"));
        call_hot(&jit, "sum", 0);
        let [before, after] = [before, after].map(|it| String::from_utf8(it.take()).unwrap());
        assert!(before.starts_with("; 0001-query.ll\n") && !before.contains("7700"), "{before}");
        assert!(after.starts_with("; 0001-query.opt.ll\n") && after.contains("ret i64 7700"));
    });
}

#[test]
fn dumps_go_to_files_that_stay_in_their_directory_and_replace_nothing() {
    let fixture = Fixture::new("");
    in_every_mode(|builder, _| {
        let dump = Dump::to_directory(fixture.path("dump/here")).unwrap();
        let jit = builder.dump(dump).build().unwrap();
        add_module(&jit, named("../../que ry"));
        call_hot(&jit, "sum", 0);
    });
    let files = entries(&fixture.path("dump/here"));
    let names: Vec<_> = files.iter().map(|it| it.file_name().unwrap().to_str().unwrap()).collect();
    assert!(names.len() >= 9);
    for (number, names) in (1..).zip(names.chunks(3)) {
        assert_eq!(names, ["ll", "o", "opt.ll"].map(|it| format!("{number:04}-query.{it}")));
    }
    fixture.build("llvm-nm-22 dump/here/0001-query.o | grep -q sum; $CC -w -c dump/here/*.ll");
}

#[test]
fn a_dump_that_cannot_be_written_is_an_error() {
    let fixture = Fixture::new("//- file");
    assert!(Dump::to_directory(fixture.path("file")).is_err());
    let jit =
        Jit::builder().dump(Dump::to_directory(fixture.path("gone")).unwrap()).build().unwrap();
    std::fs::remove_dir(fixture.path("gone")).unwrap();
    add(&jit, SUM);
    let error = jit.lookup("sum").unwrap_err();
    assert_eq!(error.cause::<DumpError>().unwrap().cause.kind(), io::ErrorKind::NotFound);
}
