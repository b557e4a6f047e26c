//! Large graphs of units, taken from definition to removal. The benchmark times the same.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

use orc_core::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Shape {
    Chain,
    Cycle,
    /// All need the last.
    FanIn,
    /// The first needs all.
    FanOut,
    /// A chain in which each waits for the next before it resolves.
    Aliases,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Order {
    Forward,
    Backward,
    Scattered,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fate {
    Ready,
    /// The last unit fails, after all the others have done what they can.
    Failed,
    /// The last unit never finishes, so that all are removed at work.
    Unfinished,
}

pub(crate) const SHAPES: [Shape; 5] =
    [Shape::Chain, Shape::Cycle, Shape::FanIn, Shape::FanOut, Shape::Aliases];
pub(crate) const ORDERS: [Order; 3] = [Order::Forward, Order::Backward, Order::Scattered];
pub(crate) const FATES: [Fate; 3] = [Fate::Ready, Fate::Failed, Fate::Unfinished];

impl Order {
    fn of(self, count: usize) -> impl Iterator<Item = usize> {
        const PRIME: usize = 7919;
        (0..count).map(move |step| match self {
            Self::Forward => step,
            Self::Backward => count - 1 - step,
            Self::Scattered => step * PRIME % count,
        })
    }
}

impl Shape {
    fn needs(self, index: usize, names: &[Name]) -> Lookup {
        let last = names.len() - 1;
        let needs = match self {
            Self::Cycle if index == last => 0..1,
            _ if index == last => 0..0,
            Self::Chain | Self::Cycle | Self::Aliases => index + 1..index + 2,
            Self::FanIn => last..last + 1,
            Self::FanOut if index == 0 => 1..last + 1,
            Self::FanOut => 0..0,
        };
        names[needs].iter().collect()
    }
}

struct Counted(Arc<AtomicUsize>);

impl Resource for Counted {}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_add(1, Relaxed);
    }
}

struct Body {
    needs: Lookup,
    waits_first: bool,
    resource: Counted,
    started: Arc<AtomicUsize>,
}

impl Body {
    fn link(mut self, responsibility: Responsibility) {
        let needs = std::mem::take(&mut self.needs);
        if std::mem::take(&mut self.waits_first) {
            return responsibility.lookup(needs, |responsibility, _| self.link(responsibility));
        }
        let Ok(mut resolved) = responsibility.resolve(|_| Some(Address::NULL.into())) else {
            return;
        };
        resolved.keep(self.resource);
        resolved.on_start(0, move || {
            self.started.fetch_add(1, Relaxed);
            Ok(())
        });
        resolved.emit_with(needs);
    }
}

/// One life of one graph.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Case {
    pub(crate) units: usize,
    pub(crate) shape: Shape,
    pub(crate) fate: Fate,
    /// The order in which units are materialized.
    pub(crate) emission: Order,
    pub(crate) removal: Order,
    pub(crate) on_pool: bool,
}

impl Case {
    /// Runs on a stack of 256 KiB, and checks the outcome.
    pub(crate) fn run(self) {
        let small = std::thread::Builder::new().name(format!("{self:?}")).stack_size(256 << 10);
        small.spawn(move || self.run_here()).unwrap().join().unwrap();
    }

    fn run_here(self) {
        let session = match self.on_pool {
            true => Session::with_dispatcher(Arc::new(ThreadPool::new(2.try_into().unwrap()))),
            false => Session::new(),
        };
        let main = session.create_dylib("main");
        let names: Vec<_> = (0..self.units).map(|index| Name::new(format!("f{index}"))).collect();
        let (freed, started) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
        let (sender, held) = mpsc::channel();
        let mut trackers = Vec::new();
        for (index, name) in names.iter().enumerate() {
            let body = Body {
                needs: self.shape.needs(index, &names),
                waits_first: self.shape == Shape::Aliases,
                resource: Counted(Arc::clone(&freed)),
                started: Arc::clone(&started),
            };
            let sender = (index == self.units - 1).then(|| sender.clone());
            let unit = move |responsibility| match sender {
                Some(sender) => sender.send((body, responsibility)).unwrap(),
                None => body.link(responsibility),
            };
            let tracker = main.tracker();
            // SAFETY: no value is called or followed.
            unsafe { tracker.define(Interface::new(name).with(name, Flags::EXPORTED), unit) }
                .unwrap();
            trackers.push(Some(tracker));
        }
        main.lookup_async(self.emission.of(self.units).map(|index| &names[index]).collect());
        let (body, last) = held.recv().unwrap();

        let pending = main.lookup_async(Lookup::new().required(&names[0]));
        let (mut handle, mut unfinished) = (None, None);
        match self.fate {
            Fate::Ready => {
                body.link(last);
                handle = Some(pending.wait().unwrap());
                main.lookup_all(names.iter().collect()).unwrap();
                assert_eq!(started.load(Relaxed), self.units);
            }
            Fate::Failed => {
                last.fail("root cause");
                drop(body);
                assert!(pending.wait().unwrap_err().to_string().ends_with("root cause"));
            }
            Fate::Unfinished => unfinished = Some((pending, body, last)),
        }
        self.removal.of(self.units).for_each(|index| trackers[index].take().unwrap().remove());
        if let Some((pending, ..)) = unfinished.take() {
            match pending.wait() {
                Err(Error::Removed { .. }) => {}
                // A unit that the pool gets to only now asks for a name that has gone.
                Err(Error::Missing { needed_by: Some(_), .. }) if self.on_pool => {}
                other => panic!("{other:?}"),
            }
        }
        if handle.is_some() {
            let unreachable = if self.shape == Shape::FanIn { self.units - 2 } else { 0 };
            assert!(freed.load(Relaxed) <= unreachable);
        }
        drop((handle, session));
        assert_eq!(freed.load(Relaxed), self.units);
    }
}
