//! Random programs, run on a session and on a model of one, which must agree after every step.

mod machine;
mod reference;

use orc_core::{Flags, SymbolState};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::fixture::{COMMON, STRONG, WEAK};
use machine::Machine;
use reference::Promise;

const NAMES: usize = 7;
/// Even ones are of dylib 0, and odd ones of dylib 1.
const TRACKERS: usize = 4;

#[derive(Clone, Debug)]
enum Step {
    Define {
        tracker: usize,
        promises: Vec<Promise>,
    },
    DefineAbsolute {
        tracker: usize,
        promise: Promise,
    },
    LookUp {
        dylib: usize,
        wanted: Vec<(usize, bool)>,
        until: SymbolState,
    },
    Address {
        dylib: usize,
        name: usize,
    },
    /// Drops a pending lookup, or the handles that one returned.
    Forget(Index),
    /// Acts on one of the responsibilities in hand.
    Act(Index, Action),
    Transfer {
        from: usize,
    },
    RemoveSymbol {
        dylib: usize,
        name: usize,
    },
    RemoveTracker(usize),
    DropTracker(usize),
}

#[derive(Clone, Debug)]
enum Action {
    /// Resolves, or else emits after a lookup of some of the names that are defined.
    Advance {
        needs: Vec<Index>,
        keeps_resource: bool,
    },
    Need(Vec<(usize, bool)>),
    Fail,
    Abandon,
    Replace,
    Delegate(Index),
    Claim(Vec<Promise>),
}

fn promise() -> impl Strategy<Value = Promise> {
    let flags = select(vec![STRONG, STRONG, Flags::empty(), WEAK, WEAK, COMMON]);
    (0..NAMES, flags, 0..3u64).prop_map(|(name, flags, size)| Promise { name, flags, size })
}

fn wanted() -> impl Strategy<Value = Vec<(usize, bool)>> {
    vec((0..NAMES, prop::bool::weighted(0.2)), 1..4)
}

fn action() -> impl Strategy<Value = Action> {
    prop_oneof![
        20 => (vec(any::<Index>(), 0..4), prop::bool::weighted(0.8))
            .prop_map(|(needs, keeps_resource)| Action::Advance { needs, keeps_resource }),
        4 => wanted().prop_map(Action::Need),
        1 => select(vec![Action::Fail, Action::Abandon]),
        2 => Just(Action::Replace),
        2 => any::<Index>().prop_map(Action::Delegate),
        2 => vec(promise(), 1..3).prop_map(Action::Claim),
    ]
}

fn step() -> impl Strategy<Value = Step> {
    use SymbolState::*;
    let until = select(vec![Declared, Materializing, Resolved, Ready, Ready]);
    prop_oneof![
        14 => (0..TRACKERS, vec(promise(), 1..3))
            .prop_map(|(tracker, promises)| Step::Define { tracker, promises }),
        1 => (0..TRACKERS, promise())
            .prop_map(|(tracker, promise)| Step::DefineAbsolute { tracker, promise }),
        8 => (0..2usize, wanted(), until)
            .prop_map(|(dylib, wanted, until)| Step::LookUp { dylib, wanted, until }),
        4 => (0..2usize, 0..NAMES).prop_map(|(dylib, name)| Step::Address { dylib, name }),
        6 => any::<Index>().prop_map(Step::Forget),
        30 => (any::<Index>(), action()).prop_map(|(which, action)| Step::Act(which, action)),
        1 => (0..TRACKERS).prop_map(|from| Step::Transfer { from }),
        3 => (0..2usize, 0..NAMES).prop_map(|(dylib, name)| Step::RemoveSymbol { dylib, name }),
        2 => (0..TRACKERS).prop_map(Step::RemoveTracker),
        1 => (0..TRACKERS).prop_map(Step::DropTracker),
    ]
}

fn config() -> ProptestConfig {
    // The defaults take `PROPTEST_CASES` into account, for longer runs.
    ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default() }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_session_agrees_with_the_model(program in vec(step(), 0..200)) {
        let mut machine = Machine::new();
        program.into_iter().for_each(|step| machine.step(step));
        machine.shut_down();
    }

    /// Few programs of the other kind get as far as cycles within cycles.
    #[test]
    fn dense_graphs_become_ready_as_in_the_model(
        turns in vec((any::<Index>(), vec(any::<Index>(), 0..3)), 24),
        removals in Just(Vec::from_iter(0..12usize)).prop_shuffle(),
    ) {
        let mut machine = Machine::new();
        for name in 0..12 {
            let promises = vec![Promise { name, flags: STRONG, size: 0 }];
            machine.step(Step::Define { tracker: 0, promises });
        }
        let wanted = (0..12).map(|name| (name, true)).collect();
        machine.step(Step::LookUp { dylib: 0, wanted, until: SymbolState::Materializing });
        for (which, needs) in turns {
            machine.step(Step::Act(which, Action::Advance { needs, keeps_resource: true }));
        }
        removals.into_iter().for_each(|name| machine.step(Step::RemoveSymbol { dylib: 0, name }));
        machine.shut_down();
    }
}
