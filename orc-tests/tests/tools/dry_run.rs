use std::sync::{Arc, Mutex};

use orc_jit::orc_core::Architecture;
use orc_jit::orc_link::hooks::EntryKind;
use orc_jit::orc_link::tools::LinkMap;
use orc_jit::orc_link::{DryRun, Stage};
use orc_jit::{Error, Jit, Object};
use orc_tests::Fixture;

use crate::support::{assert_in_order, hooked, with_objects};

fn fixture() -> Fixture {
    Fixture::new(
        "//- caller.c
         extern int far_variable, far_function(void), nowhere(void) __attribute__((weak));
         extern _Thread_local int unknown_per_thread;
         int unknown(void);
         int caller(void) {
             return far_function() + far_variable + unknown() + unknown_per_thread + !nowhere;
         }
         //- far.c
         int far_variable; int far_function(void) { return 1; }",
    )
    .build("clang-22 --target=x86_64-linux-gnu -O1 -fPIC -g -c *.c")
}

#[test]
fn only_far_objects_need_stubs_and_got_entries() {
    let fixture = fixture();
    for (gap, is_far) in [(0, false), (8 << 30, true)] {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let entries = Arc::clone(&seen);
        let builder = hooked(move |stage, link| {
            let named =
                link.entries().iter().map(|it| (link.symbol(it.symbol).name().to_vec(), *it));
            entries.lock().unwrap().extend(named.filter(|_| stage == Stage::AfterLoading));
            Ok(())
        });
        let run = DryRun::new(Architecture::X86_64).with_gap(gap);
        let jit =
            with_objects(builder.dry_run(run).symbolizer(true), &fixture, &["caller.o", "far.o"]);
        let [near, far] =
            ["caller", "far_function"].map(|name| jit.lookup(name).unwrap().address().unwrap());
        assert_eq!(near.get().abs_diff(far.get()) >= 8 << 30, is_far);
        let entry = |name: &str| {
            seen.lock().unwrap().iter().find(|(it, _)| it == name.as_bytes()).map(|&(_, it)| it)
        };
        assert_eq!(entry("far_variable").map(|it| it.kind), is_far.then_some(EntryKind::Address));
        let stub = entry("far_function").map(|it| jit.locate(it.address).unwrap().to_string());
        assert_eq!(stub.as_deref(), is_far.then_some("far_function@plt+0x0 (caller.o)"));
    }
}

#[test]
fn imports_are_assumed_only_where_they_cannot_be_known() {
    let (fixture, map) = (fixture(), Arc::new(LinkMap::new()));
    let builder = Jit::builder().hook(map.clone()).dry_run(DryRun::new(Architecture::X86_64));
    with_objects(builder, &fixture, &["caller.o", "far.o"]).lookup("caller").unwrap();
    let text = map.to_string();
    assert_in_order(&text, &["got-tls", "tls0+", "import       unknown_per_thread"]);
    assert!(!text.contains("import       nowhere"), "{text}");

    let builder = Jit::builder().dry_run(DryRun::of_this_process());
    let error =
        with_objects(builder, &fixture, &["caller.o", "far.o"]).lookup("caller").unwrap_err();
    assert!(error.to_string().contains("unknown"), "{error}");
}

/// Nothing runs, so any damage at all can be tried, on the tools too.
#[test]
fn no_damaged_byte_causes_a_panic() {
    let original = fixture().read("caller.o");
    let (mut linked, mut refused) = (0, 0);
    for (at, flip) in (0..original.len()).step_by(3).zip([0xff, 0x01, 0x80].into_iter().cycle()) {
        let mut bytes = original.clone();
        bytes[at] ^= flip;
        let builder = Jit::builder().hook(Arc::new(LinkMap::new())).symbolizer(true);
        let builder = builder.debugger(true).profiler(true);
        let jit = builder.dry_run(DryRun::new(Architecture::X86_64)).build().unwrap();
        // SAFETY: a dry run calls nothing.
        let added = unsafe { jit.add_object(Object::new("damaged.o", bytes)) };
        match added.and_then(|_| jit.lookup("caller")) {
            Ok(symbol) => linked += symbol.address().and_then(|it| jit.locate(it)).iter().count(),
            Err(error @ Error::Panicked { .. }) => panic!("byte {at}: {error}"),
            Err(_) => refused += 1,
        }
    }
    assert!(linked > 50 && refused > 50, "{linked} linked, {refused} refused");
}
