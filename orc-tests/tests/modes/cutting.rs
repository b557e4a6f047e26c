//! Generated modules, cut at random, give the result of the whole.

use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use orc_jit::Level;
use orc_jit::orc_cod::{
    LazyFunction, LazyOptions, MoveUp, Partition, Partitioner, Request, TierPolicy, Tiers,
};
use orc_jit::orc_core::Layer;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::support::{Recorder, add, changed, jit, unary};

const LINKAGES: [&str; 6] = ["", "internal", "private", "weak", "linkonce_odr", "hidden"];

/// A linkage, and steps: what to do, and with which earlier function.
type Blueprint = (usize, Vec<(u8, usize)>);

/// Function `n` comes with one of every kind of global that can lead to it or depend on it.
fn write_function(text: &mut String, n: usize, (linkage, steps): &Blueprint) -> std::fmt::Result {
    let linkage = LINKAGES[*linkage];
    let (group, member) = match linkage {
        "linkonce_odr" => (format!("$f{n} = comdat any"), format!("comdat($f{n})")),
        _ => Default::default(),
    };
    let has_labels = steps.iter().any(|step| step.0 == 6);
    writeln!(
        text,
        "{group}
         @v{n} = {linkage} global i64 {n}
         @t{n} = internal thread_local global i64 7
         @{n} = private constant {{ i64, ptr }} {{ i64 {n}, ptr @f{n} }}
         @inside{n} = internal alias ptr, getelementptr (i8, ptr @{n}, i64 8)
         @a{n} = internal alias i64 (i64), ptr @f{n}
         define {linkage} ptr @self{n}() {member} {{ ret ptr @f{n} }}
         define {linkage} i64 @f{n}(i64 %x0) {member} {{"
    )?;
    for (i, &(step, other)) in steps.iter().enumerate() {
        let (m, x, next) = (other % n.max(1), format!("%x{i}"), format!("%x{}", i + 1));
        let line = match if n == 0 && step < 4 { 4 } else { step } {
            0 => format!("%y{i} = call i64 @f{m}(i64 {x})"),
            1 => format!("%y{i} = call i64 @a{m}(i64 {x})"),
            2 => format!("%p{i} = load ptr, ptr @inside{m}  %y{i} = call i64 %p{i}(i64 {x})"),
            3 => format!(
                "%p{i} = call ptr @self{m}()  %q{i} = load volatile ptr, ptr @inside{m}
                 %c{i} = icmp eq ptr %p{i}, %q{i}  %y{i} = zext i1 %c{i} to i64"
            ),
            4 => format!("%y{i} = atomicrmw add ptr @v{m}, i64 {x} monotonic"),
            5 => format!("%y{i} = load i64, ptr @t{m}  store i64 {x}, ptr @t{m}"),
            _ => format!("%y{i} = lshr i64 {x}, 3"),
        };
        writeln!(text, "{line}\n %z{i} = mul i64 {x}, 31  {next} = add i64 %z{i}, %y{i}")?;
    }
    let last = format!("%x{}", steps.len());
    if !has_labels {
        return writeln!(text, "ret i64 {last} }}");
    }
    writeln!(
        text,
        "%bit = and i64 {last}, 1  %slot = getelementptr ptr, ptr @labels{n}, i64 %bit
         %label = load ptr, ptr %slot  indirectbr ptr %label, [label %even, label %odd]
         even: ret i64 {last}
         odd: %flipped = xor i64 {last}, 85  ret i64 %flipped }}
         @labels{n} = internal constant [2 x ptr]
           [ptr blockaddress(@f{n}, %even), ptr blockaddress(@f{n}, %odd)]"
    )
}

/// `run` calls every function in turn.
fn module(blueprints: &[Blueprint]) -> String {
    let (mut text, mut calls) = (String::new(), String::new());
    for (n, blueprint) in blueprints.iter().enumerate() {
        write_function(&mut text, n, blueprint).unwrap();
        writeln!(calls, "%r{} = call i64 @f{n}(i64 %r{n})", n + 1).unwrap();
    }
    text + &format!("define i64 @run(i64 %r0) {{ {calls} ret i64 %r{} }}", blueprints.len())
}

#[derive(Clone, Copy)]
struct Dice(u64);

impl Dice {
    fn roll(self, about: impl Hash, sides: u64) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.0, about).hash(&mut hasher);
        hasher.finish() % sides
    }
}

impl Partitioner for Dice {
    fn partition<'a>(&self, request: &Request<'a>) -> Partition<'a> {
        let wanted = request.function.name().as_bytes();
        let is_chosen =
            |other: &LazyFunction<'_>| self.roll((wanted, other.name().as_bytes()), 4) == 0;
        match self.roll(wanted, 5) {
            0 => Partition::Nothing,
            _ => Partition::With(request.module().filter(is_chosen).collect()),
        }
    }
}

impl TierPolicy for Dice {
    fn move_up(&self, function: &LazyFunction<'_>) -> MoveUp {
        match self.roll(function.name().as_bytes(), 5) {
            0 => MoveUp::AtOnce,
            1 => MoveUp::OnRequest,
            count => MoveUp::After(count),
        }
    }
}

fn results(layer: Arc<dyn Layer<orc_jit::Module>>, text: &str) -> [i64; 3] {
    let jit = jit();
    add(&jit, layer, text);
    let run = unary(&jit, "run");
    [1, 2, 3].map(|argument| run.call(argument))
}

proptest! {
    #![proptest_config(Config {
        cases: 24,
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn any_cut_gives_the_result_of_the_whole(
        blueprints in prop::collection::vec(
            (0..LINKAGES.len(), prop::collection::vec((0..7_u8, 0..64_usize), 0..5)),
            1..9,
        ),
        seed: u64,
        level in prop::sample::select(&[Level::O0, Level::O2]),
    ) {
        let (text, dice) = (module(&blueprints), Dice(seed));
        let whole = results(Recorder::new(Level::O0).layer(), &text);
        let lazy = changed(LazyOptions::default(), |it| { it.partitioner = Arc::new(dice); it.idle_threads = dice.roll("threads", 2) as usize; });
        let tiers = Tiers::new(Recorder::new(Level::O0).layer(), Arc::new(dice));
        let tiered = changed(lazy.clone(), |it| { it.tiers = Some(tiers); });
        let below = Recorder::new(level);
        prop_assert_eq!(results(below.split(1 + dice.roll("size", 8) as usize), &text), whole);
        prop_assert_eq!(results(below.lazy(lazy), &text), whole);
        prop_assert_eq!(results(below.lazy(tiered), &text), whole);
    }
}
