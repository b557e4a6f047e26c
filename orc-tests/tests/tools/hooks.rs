use std::sync::{Arc, Mutex};

use orc_jit::orc_core::{Architecture, BoxError};
use orc_jit::orc_link::hooks::{SectionId, SymbolId, WrongStage};
use orc_jit::orc_link::{DryRun, Link, LinkError, ObjectLinker, Stage};
use orc_jit::{Address, BuildError, Jit};
use orc_tests::Fixture;

use crate::support::{add, call, hooked, with_objects};

const STAGES: [Stage; 4] =
    [Stage::BeforeLayout, Stage::AfterAllocation, Stage::AfterRelocation, Stage::AfterLoading];

fn fixture() -> Fixture {
    Fixture::new(
        "//- subject.c
         int number = 1;
         volatile int started;
         __attribute__((constructor)) static void start(void) { started = 10; }
         __attribute__((noinline, weak)) int own(void) { return 100; }
         int imported(void);
         int total(void) { return number + started + own() + imported(); }
         //- other.c
         int imported(void) { return 1000; }
         int substitute(void) { return 2000; }",
    )
    .build("$CC -fdata-sections -c *.c")
}

fn section(link: &Link, name: &str) -> SectionId {
    link.section_named(name).unwrap().id()
}

fn symbol(link: &Link, name: &str) -> SymbolId {
    link.symbol_named(name).unwrap().id()
}

/// A JIT in which `alter` is applied to `subject.o`, whose `total` is otherwise 1111.
fn altered(when: Stage, alter: fn(&mut Link) -> Result<(), BoxError>) -> Jit {
    let builder = hooked(move |stage, link| {
        let is_due = stage == when && link.object().name().as_bytes() == b"subject.o";
        if is_due { alter(link) } else { Ok(()) }
    });
    with_objects(builder, &fixture(), &["subject.o", "other.o"])
}

#[test]
fn discarding_constructors() {
    let jit =
        altered(
            Stage::BeforeLayout,
            |link| Ok(link.discard_section(section(link, ".init_array"))?),
        );
    assert_eq!(call(&jit, "total"), 1101);
}

#[test]
fn discarding_what_is_needed_is_an_error() {
    let jit = altered(Stage::BeforeLayout, |link| {
        Ok(link.discard_section(section(link, ".data.number"))?)
    });
    let error = jit.lookup("total").unwrap_err().to_string();
    assert!(error.contains("number") && !error.contains("panic"), "{error}");
}

#[test]
fn replacing_and_aligning_contents() {
    let jit = altered(Stage::BeforeLayout, |link| {
        let id = section(link, ".data.number");
        link.set_contents(id, [7i32.to_le_bytes(); 100].concat())?;
        assert!(link.align_section(id, 3).is_err());
        link.align_section(id, 1 << 16)
    });
    assert_eq!(call(&jit, "total"), 1117);
    assert_eq!(jit.lookup("number").unwrap().address().unwrap().get() % (1 << 16), 0);
}

#[test]
fn retargeting_to_a_new_import() {
    let jit = altered(Stage::BeforeLayout, |link| {
        let (old, new) = (symbol(link, "imported"), link.add_import("substitute")?);
        let choose = |symbol| if symbol == old { new } else { symbol };
        Ok(link.retarget(section(link, ".text"), |relocation| choose(relocation.symbol))?)
    });
    assert_eq!(call(&jit, "total"), 2111);
}

#[test]
fn binding_an_import_and_a_definition_to_the_host() {
    extern "C" fn host() -> i32 {
        5000
    }
    fn bind(link: &mut Link, name: &str) -> Result<(), BoxError> {
        Ok(link.bind(symbol(link, name), Address::from_ptr(host as *const ()).into())?)
    }
    for stage in [Stage::BeforeLayout, Stage::AfterAllocation] {
        assert_eq!(call(&altered(stage, |link| bind(link, "imported")), "total"), 5111);
        let jit = altered(stage, |link| bind(link, "own").and(bind(link, "imported")));
        assert_eq!((call(&jit, "total"), call(&jit, "own")), (10011, 5000), "{stage:?}");
    }
}

#[test]
fn patching_relocated_bytes() {
    let jit = altered(Stage::AfterRelocation, |link| {
        assert!(link.contents_mut(section(link, ".bss.started"))?.is_empty());
        link.contents_mut(section(link, ".data.number"))?.copy_from_slice(&9i32.to_le_bytes());
        Ok(())
    });
    assert_eq!(call(&jit, "total"), 1119);
}

#[test]
fn each_stage_allows_only_its_own_changes() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&seen);
    let builder = hooked(move |stage, link| {
        let (comment, file) = (section(link, ".comment"), symbol(link, "other.c"));
        let is_in_time = |result: Result<(), BoxError>| {
            result.map_err(|error| error.downcast::<WrongStage>().unwrap()).is_ok()
        };
        let before_layout = [
            link.discard_section(comment).is_ok(),
            link.set_contents(comment, &b"new"[..]).is_ok(),
            is_in_time(link.align_section(comment, 2)),
            link.add_import("unused").is_ok(),
            link.retarget(comment, |relocation| relocation.symbol).is_ok(),
        ];
        assert_eq!(before_layout, [stage == Stage::BeforeLayout; 5]);
        let can_bind = link.bind(file, Address::NULL.into()).is_ok();
        assert_eq!(can_bind, stage <= Stage::AfterAllocation);
        assert_eq!(link.contents_mut(comment).is_ok(), stage == Stage::AfterRelocation);
        let address = link.section_named(".text").unwrap().address();
        log.lock().unwrap().push((stage, address));
        Ok(())
    });
    let jit = with_objects(builder, &fixture(), &["other.o"]);
    let text = jit.lookup("imported").unwrap().address();
    let expected = STAGES.map(|stage| (stage, text.filter(|_| stage > Stage::BeforeLayout)));
    assert_eq!(*seen.lock().unwrap(), expected);
}

#[test]
fn an_error_or_a_panic_fails_only_that_link() {
    let fixture = fixture();
    for (when, panics) in STAGES.into_iter().flat_map(|stage| [(stage, false), (stage, true)]) {
        let kept = Arc::new(());
        let token = Arc::downgrade(&kept);
        let builder = hooked(move |stage, link| {
            if stage != when || link.object().name().as_bytes() != b"subject.o" {
                return Ok(());
            }
            link.keep(token.upgrade());
            if panics { panic!("not this one") } else { Err("not this one".into()) }
        });
        let jit = with_objects(builder, &fixture, &["other.o"]);
        assert_eq!(call(&jit, "imported"), 1000);
        let tracker = add(&jit, fixture.path("subject.o"));
        let error = jit.lookup("total").unwrap_err();
        let text = error.to_string();
        assert!(text.contains("subject.o") && text.contains("not this one"), "{when:?}: {text}");
        assert_eq!(matches!(error.cause(), Some(LinkError::Hook(_))), !panics);
        assert_eq!(call(&jit, "substitute"), 2000);
        tracker.remove();
        drop(jit);
        assert_eq!(Arc::strong_count(&kept), 1, "{when:?}");
    }
}

#[test]
fn reading_stack_maps() {
    let fixture = Fixture::new(
        "//- maps.ll
         define i32 @mapped() {
           call void (i64, i32, ...) @llvm.experimental.stackmap(i64 77, i32 0, i32 5)
           ret i32 1
         }",
    )
    .build("llc-22 -filetype=obj -relocation-model=pic maps.ll");
    let seen = Arc::new(Mutex::new((Address::NULL, Vec::new())));
    let copy = Arc::clone(&seen);
    let builder = hooked(move |stage, link| {
        if stage == Stage::AfterRelocation {
            let maps = link.section_named(".llvm_stackmaps").unwrap();
            *copy.lock().unwrap() = (maps.address().unwrap(), maps.contents().to_vec());
        }
        Ok(())
    });
    let jit = with_objects(builder, &fixture, &["maps.o"]);
    let function = jit.lookup("mapped").unwrap().address().unwrap();
    let (address, bytes) = seen.lock().unwrap().clone();
    // A header of 16 bytes; a function's address, stack size and count of records; a record's id.
    let word = |at: usize| u64::from_le_bytes(bytes[at..at + 8].try_into().unwrap());
    assert_eq!((bytes[0], word(16), word(32), word(40)), (3, function.get(), 1, 77));
    // SAFETY: the section is loaded for as long as the JIT lives.
    assert_eq!(unsafe { std::slice::from_raw_parts(address.as_ptr::<u8>(), bytes.len()) }, bytes);
}

#[test]
fn what_another_linker_would_ignore_is_refused() {
    let settings = [
        ("a hook", hooked(|_, _| Ok(()))),
        ("the debugger", Jit::builder().debugger(true)),
        ("the profiler", Jit::builder().profiler(true)),
        ("the symbolizer", Jit::builder().symbolizer(true)),
        ("a dry run", Jit::builder().dry_run(DryRun::new(Architecture::AArch64))),
        ("sharing strings", Jit::builder().share_strings(true)),
        ("link listener", Jit::builder().on_linked(|_| ())),
        ("link listener", Jit::builder().on_freed(|_| ())),
        ("a log", Jit::builder().log(std::io::sink())),
    ];
    let linker = Arc::new(ObjectLinker::new());
    for (name, builder) in settings {
        let error = builder.linker(linker.clone()).build().unwrap_err();
        assert!(matches!(error.cause(), Some(BuildError::ReplacedLinker { .. })), "{error}");
        assert!(error.to_string().contains(name), "{error}");
    }
    let harmless = Jit::builder().debugger(false).share_strings(false).on_compiled(|_| ());
    harmless.linker(linker).build().unwrap();
}
