//! The dump, and the spans.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::fixture::*;

#[test]
fn the_dump_shows_states_and_who_waits_for_whom() {
    let (session, main) = in_place();
    main.set("ready", Absolute::function(Address::new(0x10)));
    main.add(&["lazy"], drop);
    main.started(&["failed"]).fail("no");
    let _busy = main.started(&["busy"]);
    resolve(main.started(&["linking"])).emit_with(names(&["busy"]));
    resolve(main.started(&["done"])).emit_with(names(&["linking"]));
    let _lookup = main.begin("done");
    let expected = "\
dylib main searches main (all)
  busy [exported] from busy.o: materializing
  done [exported] from done.o: emitted at 0x1
  failed [exported] from failed.o: failed: failed.o: no
  lazy [exported] from lazy.o: declared
  linking [exported] from linking.o: resolved at 0x1
  ready [exported callable] from an absolute definition: ready at 0x10
done.o depends on unfinished linking.o
linking.o waits for busy to be resolved
a lookup waits for done to be ready
";
    assert_eq!(session.dump(), expected);
}

struct Spans(Log, AtomicU64);

impl Subscriber for Spans {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        self.0.note(span.metadata().name());
        Id::from_u64(self.1.fetch_add(1, Relaxed))
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, _: &Event<'_>) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn each_step_has_a_span() {
    in_own_process(|| {
        let ((_session, main), log) = (in_place(), Log::default());
        let unit = |responsibility| {
            let mut responsibility = resolve(responsibility);
            responsibility.on_start(0, || Ok(()));
            responsibility.emit().unwrap();
        };
        main.generator(move |g: Generation| g.define(interface(&["f"]), unit).unwrap());
        tracing::subscriber::with_default(Spans(log.clone(), 1.into()), || main.get("f"));
        log.expect(&["lookup", "generate", "materialize", "initialize"]);
    });
}
