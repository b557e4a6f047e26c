//! Constructors and destructors.
//!
//! A native program's destructors run after every handler that it has passed to `atexit`, because
//! the C library registered them first. So ours are registered before any constructor runs,
//! and are confirmed when the object's own constructors have returned.

use std::sync::{Arc, Weak};

use orc_core::{Address, BoxError, ExitScope, Resolved, Responsibility};

use super::Link;
use crate::error::Result;
use crate::input::{Phase, Role, Section};
use crate::linker::Program;

/// Added to the priorities of sections, which are far smaller, to put the phases in order.
const RESOLVERS: i32 = i32::MIN;
const FRAGMENTS: i32 = RESOLVERS + 1;
const DESTRUCTORS: i32 = i32::MIN / 2;

pub(crate) struct Destructors {
    scope: Weak<dyn ExitScope>,
    functions: Vec<Address>,
}

impl Destructors {
    fn register(self) -> Result<(), BoxError> {
        let Some(scope) = self.scope.upgrade() else { return Ok(()) };
        // SAFETY: whoever defined the object has vouched for its destructors.
        Ok(self.functions.into_iter().try_for_each(|function| unsafe { scope.defer(function) })?)
    }

    /// Fragments make up one function, and so run in link order, unlike all other destructors.
    /// They are gathered first, and then registered backwards.
    fn schedule_in_link_order(
        self,
        responsibility: &mut Responsibility<Resolved>,
        program: &Arc<Program>,
    ) {
        let (gatherer, program) = (Arc::clone(program), Arc::clone(program));
        responsibility.on_start(FRAGMENTS, move || {
            gatherer.final_fragments.lock().push(self);
            Ok(())
        });
        responsibility.on_start(FRAGMENTS + 1, move || {
            let gathered = std::mem::take(&mut *program.final_fragments.lock());
            gathered.into_iter().rev().try_for_each(Self::register)
        });
    }
}

impl Link {
    pub(super) fn schedule_startup(
        &mut self,
        responsibility: &mut Responsibility<Resolved>,
    ) -> Result<()> {
        let executor = &self.settings.executor;
        let handle = self.handle.and_then(|handle| self.value_of(handle)?.address());
        if let Some(handle) = handle {
            // SAFETY: the handle is in the object's data, and `Loaded` drops the scope first.
            self.loaded.exit_scope = Some(unsafe { executor.exit_scope(handle) }?.into());
        }
        // What follows runs code. Whoever defined the object has vouched for that, and an
        // initializer runs only while its code is ready and alive.
        for stubs in self.indirect.drain(..) {
            self.loaded.registrations.push(Box::new(Arc::clone(&stubs.memory)));
            let executor = Arc::clone(executor);
            // SAFETY: see above.
            responsibility.on_start(RESOLVERS, move || unsafe { stubs.fill(&*executor) });
        }
        let (mut last_priority, mut to_confirm) = (None, None);
        for section in self.input.sections.iter().filter(|section| section.is_loaded()) {
            let Some((phase, functions)) = self.functions_of(section) else { continue };
            match phase {
                Phase::Construct { priority } => {
                    last_priority = last_priority.max(Some(priority));
                    let executor = Arc::clone(executor);
                    // SAFETY: see above.
                    let run = move |function| unsafe { executor.run_constructor(function, handle) };
                    responsibility
                        .on_start(priority, move || Ok(functions.into_iter().try_for_each(run)?));
                }
                Phase::Destroy { priority } => {
                    // Weak, or the scope could outlive the memory.
                    let Some(scope) = self.loaded.exit_scope.as_ref().map(Arc::downgrade) else {
                        continue;
                    };
                    to_confirm = Some(scope.clone());
                    let destructors = Destructors { scope, functions };
                    if matches!(section.role, Role::Fragment(_)) {
                        destructors.schedule_in_link_order(responsibility, &self.settings.program);
                    } else {
                        responsibility.on_start(DESTRUCTORS + priority, || destructors.register());
                    }
                }
            }
        }
        if let Some(scope) = to_confirm {
            let confirm = move || Ok(scope.upgrade().map_or(Ok(()), |scope| scope.confirm())?);
            responsibility.on_start(last_priority.unwrap_or(Phase::UNNUMBERED), confirm);
        }
        Ok(())
    }

    /// The functions of a section, in the order in which they are run or registered.
    fn functions_of(&self, section: &Section) -> Option<(Phase, Vec<Address>)> {
        match section.role {
            Role::Fragment(phase) if section.size > 0 && !section.is_zeros() => {
                let prologue = self.input.arch.fragment_frame().0.len() as u64;
                Some((phase, vec![Address::new(section.address.get() - prologue)]))
            }
            Role::Pointers { phase, backwards } => {
                let (words, _) = self.image.get(section.staged_range())?.as_chunks();
                let pointers = words.iter().map(|word| Address::new(u64::from_le_bytes(*word)));
                // Old start files mark the ends of the list with these.
                let mut functions: Vec<_> = pointers
                    .filter(|pointer| ![Address::NULL, Address::MAX].contains(pointer))
                    .collect();
                if backwards {
                    functions.reverse();
                }
                Some((phase, functions))
            }
            _ => None,
        }
    }
}
