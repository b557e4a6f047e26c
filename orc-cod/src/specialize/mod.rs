//! From a library's templates to the functions for one query or launch.

mod argument;
mod bindings;
mod callee;
mod finalized;
mod imports;
mod profile;
mod specializer;

use std::time::Instant;

pub use argument::Argument;
pub use callee::Callee;
pub use finalized::Finalized;
use foldhash::HashSet;
use orc_core::{Address, Error, Flags, Name, Result, ValueType};
use orc_layers::Module;
use orc_layers::extract::{Constant, Draft, EditError, Strength};
pub use profile::Profile;
pub use specializer::{Specialized, Specializer};

use self::imports::{CLONE, Imports};
use crate::closure::Variables;
use crate::library::{IrLibrary, IrLibraryError, missing};

/// Generated functions and clones of a library's, which are changed and then
/// [finalised](Self::finalize) as one unit. The library stays as it is.
///
/// Functions are known by name. One of the specialisation's own comes before the library's.
///
/// ```
/// use orc_cod::IrLibrary;
/// use orc_layers::Module;
///
/// let library = IrLibrary::new([Module::parse(
///     "declare i64 @step(i64)
///      define i64 @apply(i64 %x, i64 %bias) {
///        %y = call i64 @step(i64 %x)
///        %z = add i64 %y, %bias
///        ret i64 %z
///      }",
/// )?])?;
/// let mut unit = library.specialize("example")?;
/// unit.add_module(Module::parse("define i64 @same(i64 %x) { ret i64 %x }")?)?;
/// unit.clone_function("apply", "add_7")?;
/// assert_eq!(unit.replace_calls("add_7", "step", "same")?, 1);
/// unit.fix_argument("add_7", 1, 7)?;
/// assert_eq!(unit.inline_calls("add_7", Default::default())?, 1);
/// unit.register("add_7")?;
/// assert!(unit.finalize()?.to_text()?.contains("add i64 %x, 7"));
/// # Ok::<(), orc_core::Error>(())
/// ```
///
/// # Errors
///
/// A change that is refused, with an [`IrLibraryError`], an [`EditError`] or [`Error::Missing`], is
/// not made, and the specialisation can go on.
pub struct Specialization {
    draft: Draft,
    imports: Imports,
    variables: Variables,
    /// Each function that is wanted, and the name that it is to have.
    wanted: Vec<(Name, Name)>,
    expressions: HashSet<Name>,
    pure: Vec<Name>,
    fixed: HashSet<(Name, usize)>,
    /// The symbols that stand for fixed pointers.
    pointers: Vec<(Name, Address)>,
    profile: Profile,
}

/// What is known of an [expression](Specialization::register_expression).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purity {
    /// Nothing.
    Impure,
    /// It has no effect, and within one call of its caller the same arguments give the same result.
    Pure,
}

/// Whether [`inline_calls`](Specialization::inline_calls) inlines registered expressions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Expressions {
    /// Like any other function.
    #[default]
    Inline,
    /// Their calls stay, so that they can be merged with those that a later level brings in.
    Spare,
}

impl IrLibrary {
    /// Begins a specialisation, which errors call `name`. The name has no part in its code.
    pub fn specialize(&self, name: impl Into<Name>) -> Result<Specialization> {
        Ok(Specialization {
            draft: Draft::new(name.into())?,
            imports: Imports::new(self.clone()),
            variables: Variables::default(),
            wanted: Vec::new(),
            expressions: HashSet::default(),
            pure: Vec::new(),
            fixed: HashSet::default(),
            pointers: Vec::new(),
            profile: Profile::default(),
        })
    }
}

impl Specialization {
    /// What becomes of the library's mutable globals. By default, they are shared.
    pub fn set_variables(&mut self, variables: Variables) {
        self.variables = variables;
    }

    /// Adds a copy of a generated module. It can call the library's functions, and define those
    /// that the library only declares or defines weakly.
    ///
    /// # Errors
    ///
    /// [`orc_layers::Error::Invalid`], which names the function, if it does not verify.
    pub fn add_module(&mut self, module: Module) -> Result<()> {
        self.preparing(|this| {
            for symbol in module.interface()?.symbols() {
                if !symbol.flags.intersects(Flags::WEAK | Flags::COMMON) {
                    this.require_free(&symbol.name, module.name(), Strength::Strong)?;
                }
            }
            this.draft.joiner()?.add(module)
        })
    }

    /// Adds a copy of `function` under `name`. Its calls to itself go to the original.
    pub fn clone_function(
        &mut self,
        function: impl Into<Name>,
        name: impl Into<Name>,
    ) -> Result<()> {
        let (function, name) = (function.into(), name.into());
        self.preparing(|this| {
            this.require_free(&name, this.draft.name(), Strength::Weak)?;
            if name.as_bytes().is_empty() || this.draft.defines(&name)? {
                return Err(this.refuse(EditError::NameTaken { name }));
            }
            let copy = if this.draft.has_function(&function)? {
                this.draft.duplicate(&function, &CLONE.into()).map(|()| CLONE.into())
            } else {
                this.loading(|this| this.imports.clone_into(&mut this.draft, &function))
            };
            this.draft.rename(&[(copy?, name)])
        })
    }

    /// Has the direct calls of `function` to `callee` go to `replacement`, and tells how many there
    /// were. The replacement is generated, a clone or the library's.
    ///
    /// # Errors
    ///
    /// [`EditError::Signature`] if any of those calls has another type, and then none is replaced.
    pub fn replace_calls<'a>(
        &mut self,
        function: impl Into<Name>,
        callee: impl Into<Callee<'a>>,
        replacement: impl Into<Name>,
    ) -> Result<usize> {
        let (callee, replacement) = (callee.into(), replacement.into());
        self.editing(function.into(), |this, function| {
            this.declare(&replacement)?;
            let mut callees = this.draft.callees(function)?;
            callees.retain(|name| callee.matches(this.imports.original_name(name)));
            this.draft.replace_calls(function, &callees, &replacement)
        })
    }

    /// Has `function` use `value` for its argument `index`, counted from 0 as in the IR. Its type
    /// stays as it is, and what callers pass there is ignored.
    pub fn fix_argument(
        &mut self,
        function: impl Into<Name>,
        index: usize,
        value: impl Into<Argument>,
    ) -> Result<()> {
        self.editing(function.into(), |this, function| {
            if this.fixed.contains(&(function.clone(), index)) {
                let function = function.clone();
                return Err(this.refuse(IrLibraryError::AlreadyFixed { function, index }));
            }
            let mut pointer = None;
            let constant = match value.into() {
                Argument::Integer(number) => Constant::Integer(number),
                Argument::Float(number) => Constant::Float(number),
                Argument::LiteralPointer(address) => Constant::Address(address),
                Argument::Pointer(Address::NULL) => Constant::Address(0),
                Argument::Pointer(address) => {
                    let symbol = Name::new(format!("orc.pointer.{}", this.pointers.len()));
                    pointer = Some((symbol.clone(), address));
                    Constant::Bound(symbol)
                }
                Argument::Function(name) => this.declare(&name).map(|()| Constant::Global(name))?,
            };
            this.draft.fix_argument(function, index, &constant)?;
            this.fixed.insert((function.clone(), index));
            this.pointers.extend(pointer);
            Ok(())
        })
    }

    /// The types of the parameters of one of the specialisation's own functions.
    pub fn parameters(&self, function: impl Into<Name>) -> Result<Vec<ValueType>> {
        self.draft.parameters(&function.into())
    }

    /// Says that `function`, which is generated or the library's, computes an expression.
    ///
    /// Repeated calls to a [pure](Purity::Pure) one with the same arguments become one, where no
    /// path avoids the first. That is done before any level is inlined, and when finalising.
    pub fn register_expression(&mut self, function: impl Into<Name>, purity: Purity) -> Result<()> {
        let function = function.into();
        self.declare(&function)?;
        self.pure.retain(|name| purity == Purity::Pure || *name != function);
        self.pure.extend((purity == Purity::Pure).then(|| function.clone()));
        self.expressions.insert(function);
        Ok(())
    }

    /// Inlines the direct calls that `function` has now, and tells how many. Calls that those bring
    /// in are the next level, and can be replaced first.
    ///
    /// `noinline` does not stop it. It passes over a callee that nothing defines, or that calls
    /// itself, reads variadic arguments, takes the address of a label or is for another CPU.
    pub fn inline_calls(
        &mut self,
        function: impl Into<Name>,
        expressions: Expressions,
    ) -> Result<usize> {
        self.editing(function.into(), |this, function| {
            this.draft.merge_calls(Some(function), &this.pure)?;
            let mut callees = this.draft.callees(function)?;
            callees
                .retain(|it| expressions == Expressions::Inline || !this.expressions.contains(it));
            let shown = this.loading(|this| this.imports.show(&mut this.draft, &callees));
            let count = shown.and_then(|()| this.draft.inline_calls(function, &callees));
            this.draft.drop_templates(&callees)?;
            count
        })
    }

    /// Says that `function`, which is the specialisation's or the library's, is to get a handle.
    pub fn register(&mut self, function: impl Into<Name>) -> Result<()> {
        let function = function.into();
        self.register_as(&function, &function)
    }

    /// The same, under another name. That may be the name of the function that it is a clone of.
    pub fn register_as(&mut self, function: impl Into<Name>, name: impl Into<Name>) -> Result<()> {
        let pair = (function.into(), name.into());
        self.declare(&pair.0)?;
        match self.wanted.iter().find(|it| it.0 == pair.0 || it.1 == pair.1) {
            Some(known) if *known == pair => {}
            Some(known) => return Err(self.refuse(EditError::NameTaken { name: known.1.clone() })),
            None => self.wanted.push(pair),
        }
        Ok(())
    }

    /// The IR of the generated functions and the clones alone, as they are now.
    pub fn generated_text(&self) -> Result<String> {
        self.draft.to_text()
    }

    fn refuse(&self, cause: impl std::error::Error + Send + Sync + 'static) -> Error {
        Error::failed(self.draft.name(), cause)
    }

    /// Refuses a name for which the library has a definition of at least `strength`.
    fn require_free(&self, name: &Name, origin: &Name, strength: Strength) -> Result<()> {
        let library = &self.imports.library;
        library.definer(name).filter(|it| it.strength >= strength).map_or(Ok(()), |definer| {
            let first = library.members()[definer.module].source.name().clone();
            Err(Error::Duplicate { name: name.clone(), first, second: origin.clone() })
        })
    }

    /// Makes sure that the draft has `function`, if only as a declaration of the library's.
    fn declare(&mut self, function: &Name) -> Result<()> {
        if self.draft.has_function(function)? {
            return Ok(());
        }
        self.imports.library.with_function(function, |reader, id| self.draft.declare(reader, id))
    }

    fn editing<R>(
        &mut self,
        function: Name,
        work: impl FnOnce(&mut Self, &Name) -> Result<R>,
    ) -> Result<R> {
        self.preparing(|this| match this.imports.library.definer(&function) {
            _ if this.draft.has_function(&function)? => work(this, &function),
            Some(_) => Err(this.refuse(IrLibraryError::Template { name: function })),
            None => Err(missing(&function)),
        })
    }

    /// Counts the time of `work` as preparation, but for what it spends [loading](Self::loading).
    fn preparing<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> R {
        let (start, load) = (Instant::now(), self.profile.load);
        let result = work(self);
        self.profile.prepare += start.elapsed().saturating_sub(self.profile.load - load);
        result
    }

    fn loading<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> R {
        let start = Instant::now();
        let result = work(self);
        self.profile.load += start.elapsed();
        result
    }
}

impl std::fmt::Debug for Specialization {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Specialization").field(self.draft.name()).finish()
    }
}
