//! The state of a session, for people to read.

use std::fmt::{self, Display, Formatter};

use super::{Actor, DylibState, Entry, Node, Stage, State, Status};
use crate::{Name, Scope, Value};

fn list<'a>(names: impl Iterator<Item = &'a Name>) -> String {
    let mut names: Vec<_> = names.map(ToString::to_string).collect();
    names.sort();
    names.dedup();
    names.join(", ")
}

impl Display for State {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.dylibs.values().try_for_each(|dylib| self.write_dylib(f, dylib))?;
        for node in self.nodes.values() {
            let unready = node.links.unready().filter_map(|key| self.nodes.get(key));
            let origins = list(unready.map(|node| &node.origin));
            if !origins.is_empty() {
                writeln!(f, "{} depends on unfinished {origins}", node.origin)?;
            }
        }
        for (key, query) in self.queries.iter().filter(|(_, query)| !query.has_ended()) {
            match query.actor {
                Some(Actor::Node(node)) => write!(f, "{}", self.nodes[node].origin)?,
                Some(Actor::Generation(key)) => {
                    write!(f, "a generator of {}", self.generations[key].origin)?;
                }
                None => f.write_str("a lookup")?,
            }
            if let Some(flight) = query.generation.and_then(|key| self.generations.get(key)) {
                let names = list(flight.names.iter());
                writeln!(f, " waits for a generator of {} to look for {names}", flight.origin)?;
            } else {
                let names = list(self.awaited(key).flatten().map(|(name, _)| name));
                writeln!(f, " waits for {names} to be {}", query.until)?;
            }
        }
        Ok(())
    }
}

impl State {
    fn write_dylib(&self, f: &mut Formatter<'_>, dylib: &DylibState) -> fmt::Result {
        let order = dylib.order.iter().filter_map(|&(key, scope)| {
            let scope = if scope == Scope::All { "all" } else { "exported" };
            Some(format!("{} ({scope})", self.dylibs.get(key)?.face.name))
        });
        writeln!(f, "dylib {} searches {}", dylib.face.name, order.collect::<Vec<_>>().join(", "))?;
        let mut symbols: Vec<_> = dylib.symbols.iter().collect();
        symbols.sort_by_key(|(name, _)| *name);
        symbols.into_iter().try_for_each(|(name, entry)| self.write_symbol(f, name, entry))
    }

    fn write_symbol(&self, f: &mut Formatter<'_>, name: &Name, entry: &Entry) -> fmt::Result {
        let flags: Vec<_> = entry.flags.iter_names().map(|(name, _)| name.to_lowercase()).collect();
        write!(f, "  {name} [{}] from {}: ", flags.join(" "), entry.origin)?;
        let (stage, value) = match &entry.status {
            Status::Failed(error) => return writeln!(f, "failed: {error}"),
            Status::Ready { value, .. } => ("ready", value),
            Status::Pending(pending) => (self.nodes[pending.node].stage_name(), &pending.value),
        };
        match value {
            None => writeln!(f, "{stage}"),
            Some(Value::Address(address)) => writeln!(f, "{stage} at {address}"),
            Some(other) => writeln!(f, "{stage} as {other:?}"),
        }
    }
}

impl Node {
    fn stage_name(&self) -> &'static str {
        match self.stage {
            Stage::Lazy(_) => "declared",
            Stage::Materializing => "materializing",
            Stage::Resolved => "resolved",
            Stage::Emitted(_) => "emitted",
        }
    }
}
