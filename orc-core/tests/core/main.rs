//! The behaviour of `orc-core`, through its public API.
#![cfg(not(shuttle))]

mod definitions;
mod dependencies;
mod dispatch;
mod fixture;
mod fork;
mod generators;
mod graph;
mod initializers;
mod inspection;
mod lookups;
mod model;
mod removal;
mod responsibilities;
mod scale;
