//! Changing the functions of a draft. Each change leaves valid IR, or fails and changes nothing.

use foldhash::HashSet;
use orc_core::{Name, Result, ValueType};

use super::{Draft, cpus};
use crate::llvm::{Attribute, Function, Global, Ir, Kind};

/// What an argument can be fixed to.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Constant {
    /// An integer, which must fit the parameter as a signed or an unsigned number.
    Integer(i128),
    /// A floating-point number, which is rounded to the parameter's type.
    Float(f64),
    /// A pointer, written into the IR as a number.
    Address(u64),
    /// A pointer to the draft's global of this name.
    Global(Name),
    /// A pointer to anywhere: the address that this symbol has when the code is linked.
    Bound(Name),
}

/// Why a module could not be joined or changed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EditError {
    /// There is no such function, or its body is needed and is not there.
    #[error("there is no function `{name}`")]
    NoFunction {
        /// The name.
        name: Name,
    },
    /// A name is wanted for two things.
    #[error("the name `{name}` is taken")]
    NameTaken {
        /// The name.
        name: Name,
    },
    /// Two modules contradict each other, as in a module flag.
    #[error("the modules cannot be joined: {message}")]
    Incompatible {
        /// What they differ in.
        message: String,
    },
    /// Something outside the function holds the address of one of its labels.
    #[error("`{name}` cannot be cloned: the addresses of its labels are held outside it")]
    Labels {
        /// The function.
        name: Name,
    },
    /// A replacement cannot take a call that it was meant for.
    #[error("`{replacement}` has the type {found}, but `{callee}` is called as {expected}")]
    Signature {
        /// What the call goes to.
        callee: Name,
        /// What it was to go to.
        replacement: Name,
        /// The type of the call.
        expected: String,
        /// The type of the replacement.
        found: String,
    },
    /// The function has fewer parameters.
    #[error("`{function}` has no argument {index}: it takes {count}, counted from 0")]
    NoParameter {
        /// The function.
        function: Name,
        /// The number that was asked for.
        index: usize,
        /// How many it has.
        count: usize,
    },
    /// A constant is of another type than its parameter, or too large for it.
    #[error("argument {index} of `{function}` is passed as {parameter}, and cannot be {value}")]
    WrongConstant {
        /// The function.
        function: Name,
        /// The number of the parameter.
        index: usize,
        /// Its type.
        parameter: String,
        /// The constant.
        value: String,
    },
}

impl std::fmt::Display for Constant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Integer(number) => write!(f, "the integer {number}"),
            Self::Float(number) => write!(f, "the number {number:?}"),
            Self::Global(name) => write!(f, "the address of `{name}`"),
            Self::Address(_) | Self::Bound(_) => f.write_str("a pointer"),
        }
    }
}

fn body<'a>(ir: Ir<'a>, name: &Name) -> Result<Function<'a>, EditError> {
    let function = ir.find_function(name).filter(|function| function.has_body());
    function.ok_or_else(|| EditError::NoFunction { name: name.clone() })
}

fn among(names: &[Name]) -> impl Fn(Global<'_>) -> bool {
    let names: HashSet<_> = names.iter().map(Name::as_bytes).collect();
    move |global| names.contains(global.name())
}

impl Draft {
    /// The types of the parameters of `function`.
    pub fn parameters(&self, function: &Name) -> Result<Vec<ValueType>> {
        self.edit(|ir| Ok(body(ir, function)?.parameters().collect()))
    }

    /// The globals that `function` calls by name, once each, in order.
    pub fn callees(&self, function: &Name) -> Result<Vec<Name>> {
        self.edit(|ir| {
            let mut seen = HashSet::default();
            let names = body(ir, function)?.calls().into_iter().map(|call| call.callee.name());
            Ok(names.filter(|name| seen.insert(*name)).map(Name::new).collect())
        })
    }

    /// Adds an exported copy of `function`. Its calls to itself go to the original.
    pub fn duplicate(&mut self, function: &Name, copy: &Name) -> Result<()> {
        self.edit(|ir| match body(ir, function)? {
            original if original.has_labels() => Err(EditError::Labels { name: function.clone() }),
            _ if ir.find(copy.as_bytes()).is_some() => {
                Err(EditError::NameTaken { name: copy.clone() })
            }
            original => {
                original.duplicate(copy);
                Ok(())
            }
        })
    }

    /// Has the calls of `function` to any of `callees` go to `replacement`, and tells how many.
    pub fn replace_calls(
        &mut self,
        function: &Name,
        callees: &[Name],
        replacement: &Name,
    ) -> Result<usize> {
        self.edit(|ir| {
            let (function, is_replaced) = (body(ir, function)?, among(callees));
            let new = ir.find_function(replacement);
            let new = new.ok_or_else(|| EditError::NoFunction { name: replacement.clone() })?;
            let mut calls = function.calls();
            calls.retain(|call| is_replaced(call.callee));
            for call in &calls {
                if let Some([expected, found]) = call.mismatch(new) {
                    let (callee, replacement) =
                        (Name::new(call.callee.name()), replacement.clone());
                    return Err(EditError::Signature { callee, replacement, expected, found });
                }
            }
            calls.iter().for_each(|call| call.redirect(new));
            if !calls.is_empty() {
                function.forget_inferences();
            }
            Ok(calls.len())
        })
    }

    /// Has `function` ignore an argument, and use `value` instead. Its type stays as it is.
    pub fn fix_argument(&mut self, function: &Name, index: usize, value: &Constant) -> Result<()> {
        self.edit(|ir| {
            let (found, function) = (body(ir, function)?, function.clone());
            let count = found.parameters().count();
            if index >= count {
                return Err(EditError::NoParameter { function, index, count });
            }
            found.fix_argument(index as u32, value).map_err(|parameter| EditError::WrongConstant {
                function,
                index,
                parameter,
                value: value.to_string(),
            })
        })
    }

    /// In `function`, or else in all, has each call to one of `pure` use the result of an earlier
    /// one with the same arguments, where no path avoids that.
    pub fn merge_calls(&mut self, function: Option<&Name>, pure: &[Name]) -> Result<()> {
        self.edit(|ir| {
            let is_pure = among(pure);
            match function {
                Some(name) => body(ir, name)?.merge_calls(&is_pure),
                None => ir.functions().for_each(|function| function.merge_calls(&is_pure)),
            }
            Ok(())
        })
    }

    /// Inlines the calls that `function` now has to any of `callees`, and tells how many.
    ///
    /// It passes over a callee that has no body here, calls itself, is naked, reads variadic
    /// arguments, takes the address of a label, or is for another CPU.
    pub fn inline_calls(&mut self, function: &Name, callees: &[Name]) -> Result<usize> {
        self.edit(|ir| {
            let (caller, is_wanted) = (body(ir, function)?, among(callees));
            let naked = Attribute::named("naked");
            Ok(caller.inline_calls(|callee| {
                let body = callee.as_function().filter(|it| it.has_body() && !it.has(naked));
                callee.kind() == Kind::Function
                    && is_wanted(callee)
                    && body.is_some_and(|body| cpus::may_inline(caller, body))
            }))
        })
    }
}
