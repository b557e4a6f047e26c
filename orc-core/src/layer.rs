//! The stages between a user's input and running code.

use std::any::Any;
use std::sync::Arc;

use bytes::Bytes;

use crate::{Cost, Interface, Lookup, Name, Responsibility, Result, Unit};

/// A stage that takes `Input` a step closer to running, and passes it on to the next.
pub trait Layer<Input>: Any + Send + Sync {
    /// Turns `input` into the symbols of `responsibility`, or fails it.
    ///
    /// `input` may also define symbols that `responsibility` lacks, because another definition
    /// won. References to those must bind to the winner.
    fn emit(&self, responsibility: Responsibility, input: Input);

    /// How long [`emit`](Self::emit) takes, the layers below included.
    fn cost(&self) -> Cost {
        Cost::Heavy
    }
}

/// The last layer, which turns object files into running code.
pub trait Linker: Layer<Object> {
    /// What `object` defines.
    fn interface(&self, object: &Object) -> Result<Interface>;

    /// The same, with the unit to define that by. A linker can keep there what it has read.
    fn unit(self: Arc<Self>, object: Object) -> Result<(Interface, Box<dyn Unit>)> {
        Ok((self.interface(&object)?, Box::new(LayerUnit::new(self, object))))
    }

    /// All that linking `object` will look up. By default, that is not known.
    ///
    /// A [`LazyUnit`](crate::LazyUnit) binds these in advance. The required ones choose the members
    /// of a program's archives before any of it is linked, when those can still displace its weak
    /// definitions. Otherwise members are loaded on demand.
    fn imports(&self, object: &Object) -> Result<Lookup> {
        let _ = object;
        Ok(Lookup::new())
    }

    /// [`unit`](Self::unit) and [`imports`](Self::imports), which a linker can tell from one reading.
    fn unit_with_imports(
        self: Arc<Self>,
        object: Object,
    ) -> Result<(Interface, Box<dyn Unit>, Lookup)> {
        let imports = self.imports(&object)?;
        let (interface, unit) = self.unit(object)?;
        Ok((interface, unit, imports))
    }
}

/// An object file, in any format.
#[derive(Clone)]
pub struct Object {
    name: Name,
    bytes: Bytes,
}

impl Object {
    /// Wraps `bytes` without reading them. Errors call the object `name`.
    pub fn new(name: impl Into<Name>, bytes: impl Into<Bytes>) -> Self {
        Self { name: name.into(), bytes: bytes.into() }
    }

    /// What errors call the object.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// The contents.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }
}

impl std::fmt::Debug for Object {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Object({:?}, {} bytes)", self.name, self.bytes.len())
    }
}

/// The unit that hands an input to a layer when its symbols are first needed.
pub struct LayerUnit<L: ?Sized, Input> {
    layer: Arc<L>,
    input: Input,
}

impl<L: Layer<Input> + ?Sized, Input> LayerUnit<L, Input> {
    /// A unit that will give `input` to `layer`.
    pub fn new(layer: Arc<L>, input: Input) -> Self {
        Self { layer, input }
    }
}

impl<L: Layer<Input> + ?Sized, Input: Send + 'static> Unit for LayerUnit<L, Input> {
    fn materialize(self: Box<Self>, responsibility: Responsibility) {
        self.layer.emit(responsibility, self.input);
    }

    fn cost(&self) -> Cost {
        self.layer.cost()
    }
}

impl<L: ?Sized, Input> std::fmt::Debug for LayerUnit<L, Input> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LayerUnit").finish_non_exhaustive()
    }
}
