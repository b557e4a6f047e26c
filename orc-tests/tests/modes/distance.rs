//! How a lazy function reaches its module's variables.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use object::{Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget, elf};
use orc_jit::orc_cod::LazyOptions;
use orc_jit::orc_layers::cache::{Cache, MemoryStore};
use orc_jit::orc_link::{InProcess, ObjectLinker};
use orc_jit::{Builder, Compilation, Jit, Level, Mode};
use orc_tests::Scattered;

use crate::support::{Recorder, add, add_to, adding, jit, unary};

const VARIABLES: &str = "
    @own = internal global i64 1
    @strong = global i64 20
    @weak = weak global i64 300
    @each = thread_local global i64 4000
    define i64 @start(i64 %x) {
      %a = load volatile i64, ptr @own    %b = load i64, ptr @strong
      %c = load i64, ptr @weak            %d = load i64, ptr @each
      %ab = add i64 %a, %b  %cd = add i64 %c, %d  %sum = add i64 %ab, %cd  ret i64 %sum }
    define i64 @later(i64 %x) { %b = load i64, ptr @strong  ret i64 %b }";

/// The variables that `object` reaches by their distance alone.
fn reached_directly(object: &[u8]) -> String {
    let file = object::File::parse(object).unwrap();
    let relocations = file.section_by_name(".text").into_iter().flat_map(|it| it.relocations());
    let names = relocations.filter_map(|(_, it)| match (it.flags(), it.target()) {
        (
            RelocationFlags::Elf { r_type: elf::R_X86_64_PC32 | elf::R_AARCH64_ADR_PREL_PG_HI21 },
            RelocationTarget::Symbol(index),
        ) => file.symbol_by_index(index).unwrap().name().unwrap().split('.').next(),
        _ => None,
    });
    let mut names: Vec<_> = names.collect();
    names.sort_unstable();
    names.join(" ")
}

/// What each piece with a function in it has reached directly.
fn run(builder: Builder) -> Vec<String> {
    let pieces = Arc::new(Mutex::new(Vec::new()));
    let record = Arc::clone(&pieces);
    let builder = builder.on_compiled(move |it: &Compilation| {
        if !it.functions.is_empty() {
            record.lock().unwrap().push(reached_directly(it.object.bytes()));
        }
    });
    let jit = builder.mode(Mode::Lazy).jobs(NonZeroUsize::MIN).build().unwrap();
    add_to(&jit, VARIABLES);
    assert_eq!([unary(&jit, "start").call(0), unary(&jit, "later").call(0)], [4321, 20]);
    pieces.lock().unwrap().clone()
}

#[test]
fn variables_that_cannot_be_replaced_are_reached_without_the_got() {
    assert_eq!(run(Jit::builder()), ["own strong", "strong"]);
}

/// More than any relocation reaches.
const FAR: u64 = 5 << 30;

fn scattering(start: u64, gap: u64) -> Builder {
    let executor = Arc::new(InProcess::new());
    let memory = Scattered::new(executor.clone(), start, gap);
    let linker = ObjectLinker::with_executor(executor).with_memory(Arc::new(memory));
    Jit::builder().linker(Arc::new(linker))
}

#[test]
fn a_function_works_with_no_room_near_its_variables() {
    let pieces = run(scattering(1 << 36, FAR));
    if cfg!(target_arch = "x86_64") {
        // Only the first is compiled twice. On AArch64 the linker rewrites it instead.
        assert_eq!(pieces, ["own strong", "", ""]);
    }
}

#[test]
fn a_piece_that_was_cached_near_its_variables_works_far_from_them() {
    let cache = Cache::new(MemoryStore::new(1 << 20));
    assert_eq!(run(scattering(1 << 37, 0).cache(cache.clone())), ["own strong", "strong"]);
    let pieces = run(scattering(1 << 38, FAR).cache(cache));
    assert_eq!(pieces, vec![""; if cfg!(target_arch = "x86_64") { 2 } else { 0 }]);
}

#[test]
fn a_function_with_an_undefined_symbol_costs_the_others_nothing() {
    let below = Recorder::new(Level::O0);
    let (jit, lazy) = (jit(), below.lazy(LazyOptions::default()));
    let broken = adding("broken", 1, Some("missing")) + "declare i64 @missing(i64)";
    add(&jit, lazy.clone(), &(broken + &adding("sound", 1, Some("broken")) + VARIABLES));
    let later = unary(&jit, "later");
    assert_eq!(lazy.move_up("sound").unwrap(), 1);
    assert!(below.pieces().starts_with("broken sound | "), "{}", below.pieces());
    lazy.move_up("broken").unwrap_err();
    assert_eq!(later.call(0), 20);
    assert!(below.text_of("later").contains("orc.near"));
}
