//! Which tests run under Valgrind and how, and why the others do not.

use std::fmt;

use self::Treatment::{Checked, Leaking, Skip};

/// One program of tests. Each test belongs to the first group that takes it.
pub(super) struct Suite {
    pub(super) package: &'static str,
    pub(super) name: &'static str,
    pub(super) groups: &'static [Group],
}

/// Tests that are treated alike, in one process.
pub(super) struct Group {
    /// Parts of the tests' names.
    patterns: &'static [&'static str],
    pub(super) treatment: Treatment,
    /// Set in the tests' environment.
    pub(super) variable: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub(super) enum Treatment {
    Checked,
    /// Checked for all but leaks, for this reason.
    Leaking(&'static str),
    Skip(&'static str),
}

impl Group {
    const fn new(treatment: Treatment, patterns: &'static [&'static str]) -> Self {
        Self { patterns, treatment, variable: None }
    }

    const fn rest(treatment: Treatment) -> Self {
        Self::new(treatment, &[""])
    }

    pub(super) fn takes(&self, test: &str) -> bool {
        self.patterns.iter().any(|pattern| test.contains(pattern))
    }
}

impl fmt::Display for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.package, self.name)
    }
}

const LONG: Treatment = Skip("it is too long for Valgrind, and shorter tests reach the same code");
const STARTS_ORC: Treatment = Skip("each command that it starts would cost Valgrind seconds");
const MEASURES: Treatment = Skip("it measures the process, which Valgrind is most of");
const CONFINES: Treatment = Skip("it denies the process what Valgrind itself needs");
const FORKS: Treatment = Leaking("the child of a fork loses what other threads held");
const FATAL: Treatment = Leaking("a fatal error abandons LLVM's work");
const COMMANDS: Treatment = Leaking("a command leaves its memory to the system");

/// The longest come first, so that the cores finish together.
pub(super) const SUITES: &[Suite] = &[
    Suite {
        package: "orc-layers",
        name: "layers",
        groups: &[
            Group::new(MEASURES, &["memory_stays_flat"]),
            Group::new(
                LONG,
                &[
                    "every_truncation",
                    "screening_catches_the_damage",
                    "on_any_number_of_threads",
                    "endless_nesting",
                    "reused_and_fresh",
                    "at_every_level",
                    "both_sides_of_a_fork",
                    "a_small_stack",
                    "handler_is_put_back",
                    "with_no_handler",
                ],
            ),
            Group::new(Skip("it has LLVM follow a null pointer"), &["screening_catches_text"]),
            Group::new(FATAL, &["handler_is_called_while"]),
            // With this variable, they share the process instead of starting one each.
            Group {
                variable: Some("ORC_LAYERS_ISOLATED_TEST"),
                ..Group::new(
                    FATAL,
                    &["failures::", "process::", "a_failure_fails_only", "of_another_context"],
                )
            },
            Group::rest(Checked),
        ],
    },
    Suite {
        package: "orc-tests",
        name: "modes",
        groups: &[
            Group::new(STARTS_ORC, &["command::", "process::"]),
            Group::new(LONG, &["cutting::", "callees_are_inlined", "promoted_names", "a_fork_can"]),
            Group::new(FATAL, &["that_fails", "a_failure"]),
            Group::rest(Checked),
        ],
    },
    Suite {
        package: "orc-tests",
        name: "closures",
        groups: &[
            Group::new(STARTS_ORC, &["command::"]),
            Group::new(
                LONG,
                &["compilers::", "100_000", "ten_thousand", "flags_clash", "eight_threads"],
            ),
            Group::rest(Checked),
        ],
    },
    Suite {
        package: "orc-tests",
        name: "engine",
        groups: &[
            Group::new(MEASURES, &["endurance::"]),
            Group::new(
                STARTS_ORC,
                &["command", "of_init", "at_exit", "wide_vectors", "tables_middles"],
            ),
            Group::new(
                Checked,
                &["calls::", "pools::", "symbols::", "identical_literals", "init_chooses"],
            ),
            Group::rest(LONG),
        ],
    },
    Suite {
        package: "orc-tests",
        name: "baseline",
        groups: &[
            Group::new(Checked, &["a_private_name", "atomics", "gets_llvms_object"]),
            Group::new(STARTS_ORC, &["calls::", "symbols::"]),
            Group::rest(LONG),
        ],
    },
    Suite {
        package: "orc-tests",
        name: "stubs",
        groups: &[
            Group::new(Checked, &["a_custom_unit", "a_recursive_function", "signal_handler"]),
            Group::rest(LONG),
        ],
    },
    Suite {
        package: "orc-tests",
        name: "executor",
        groups: &[
            Group::new(COMMANDS, &["a_constructor_makes", "calls_back"]),
            Group::rest(STARTS_ORC),
        ],
    },
    Suite {
        package: "orc-tests",
        name: "interposition",
        groups: &[Group::new(COMMANDS, &["a_library_uses_the_program"]), Group::rest(STARTS_ORC)],
    },
    Suite {
        package: "orc-link",
        name: "process",
        groups: &[
            Group::new(CONFINES, &["confined::"]),
            Group::new(
                MEASURES,
                &[
                    "never_writable",
                    "a_million",
                    "memory_stays_flat",
                    "go_back_too",
                    "is_not_touched",
                    "a_debugger",
                ],
            ),
            Group::new(Skip("it needs an address that Valgrind keeps"), &["where_they_must_lie"]),
            Group::new(LONG, &["churn", "whatever_other_threads", "unwinder_is_not_called"]),
            Group::new(FORKS, &["a_child", "fork_handlers"]),
            Group::new(Leaking("a program may keep `argv` for good"), &["get_the_same_arguments"]),
            Group::new(Leaking("the main thread's frames are abandoned"), &["may_end_its_thread"]),
            Group::rest(Checked),
        ],
    },
    Suite {
        package: "orc-link",
        name: "thread_local_runtime",
        groups: &[
            Group::new(MEASURES, &["memory_is_flat"]),
            Group::new(LONG, &["start_and_end_meanwhile"]),
            Group::new(
                Leaking("an object whose destructor is refused or never run is not freed"),
                &["too_late_to_run", "is_refused", "does_not_pass_for"],
            ),
            Group::rest(Checked),
        ],
    },
    Suite {
        package: "orc-link",
        name: "stubs",
        groups: &[
            Group::new(CONFINES, &["denies_itself"]),
            Group::new(FORKS, &["both_sides_of_a_fork"]),
            Group::new(
                Leaking("a cycle through imports that were not declared is never freed"),
                &["a_constructor_and_its_thread"],
            ),
            Group::rest(Checked),
        ],
    },
    Suite {
        package: "orc-core",
        name: "core",
        groups: &[
            Group::new(LONG, &["scale::", "model::", "keeps_the_pool_busy"]),
            Group::new(FORKS, &["fork::"]),
            Group::rest(Checked),
        ],
    },
];
