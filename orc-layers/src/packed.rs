//! Wrappers that call a function of any type with an array of pointers.

use orc_core::{Object, Result, Signature, ValueType};

use crate::llvm::{Global, OwnedModule};
use crate::{Compiler, Error, Level, LlvmCompiler, Module, Target};

/// An object that defines [`NAME`](Self::NAME) as a `void (void **)`, and imports
/// [`CALLEE`](Self::CALLEE).
///
/// The array has a pointer to each argument and then, unless the callee returns nothing, one to room
/// for its result. None need be aligned. The object depends only on the signature and the target.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PackedWrapper {
    /// The code.
    pub object: Object,
    /// The size in bytes of each argument.
    pub arguments: Vec<usize>,
    /// That of the result, if there is one.
    pub result: Option<usize>,
}

impl PackedWrapper {
    /// The symbol of the wrapper.
    pub const NAME: &str = "orc.packed";
    /// The symbol of the function that it calls.
    pub const CALLEE: &str = "orc.callee";

    /// Compiles the wrapper for functions of `signature`. A variadic one gets its fixed arguments.
    ///
    /// # Errors
    ///
    /// [`Error::NoPrototype`] if the signature does not say how to call the function, or those of
    /// parsing and compiling its prototype.
    pub fn compile(target: &Target, signature: &Signature) -> Result<Self> {
        let build = || {
            let plain = || prototype_of(signature).ok_or(Error::NoPrototype);
            let text = signature.prototype().map_or_else(plain, |text| Ok(text.into()))?;
            let module: OwnedModule = crate::text::parse(&Self::NAME.into(), text.as_bytes())?;
            let sizes = module.enter(|ir| {
                ir.verify()?;
                let callee = ir.globals().next().and_then(Global::as_function);
                let callee =
                    callee.filter(|callee| !callee.has_body()).ok_or(Error::NoPrototype)?;
                ir.add_packed_wrapper(callee, Self::CALLEE, Self::NAME).ok_or(Error::NoPrototype)
            })?;
            Ok((Module::from_owned(Self::NAME.into(), module), sizes))
        };
        let (module, (arguments, result)) = build().map_err(|it: Error| it.blame(Self::NAME))?;
        let object = LlvmCompiler::new(target.clone(), Level::O1).compile(module)?;
        Ok(Self { object, arguments, result })
    }
}

/// The declaration of a C function of `signature`. There is none if an argument is a narrow integer:
/// the caller must widen that, and a signature does not say whether it has a sign.
fn prototype_of(signature: &Signature) -> Option<String> {
    let spell = |value| {
        Some(match value {
            ValueType::Void => "void".into(),
            ValueType::Integer(bits) => format!("i{bits}"),
            ValueType::Float(16) => "half".into(),
            ValueType::Float(32) => "float".into(),
            ValueType::Float(64) => "double".into(),
            ValueType::Float(80) => "x86_fp80".into(),
            ValueType::Float(128) => "fp128".into(),
            ValueType::Pointer => "ptr".into(),
            _ => return None::<String>,
        })
    };
    let parameters = signature.parameters().iter().map(|&value| match value {
        ValueType::Integer(1) => Some("i1 zeroext".into()),
        ValueType::Integer(..32) => None,
        _ => spell(value),
    });
    let rest = signature.is_variadic().then(|| Some("...".into()));
    let parameters = parameters.chain(rest).collect::<Option<Vec<_>>>()?;
    Some(format!("declare {} @f({})", spell(signature.result())?, parameters.join(", ")))
}
