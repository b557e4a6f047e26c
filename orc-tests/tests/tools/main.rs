//! Hooks, users' own memory, and what is built on them: gdb, perf, symbolizing and `orc link`.

mod debugger;
mod dry_run;
mod hooks;
mod link_command;
mod memory;
mod profiler;
mod support;
mod symbolizer;
