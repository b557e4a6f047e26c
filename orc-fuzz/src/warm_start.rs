//! A module's start from a cache in which one entry is the fuzzer's, under a true seal.
//!
//! The layers that read plans are real, and so is the LLVM that reads the module when an entry is
//! missing. The compiler and the linker only pretend, so that an entry is nearly all plan.

use std::num::NonZeroUsize;
use std::sync::{Arc, LazyLock, Mutex};

use orc_cod::{LazyLayer, LazyOptions, SplitLayer, SplitOptions, Tiers};
use orc_core::{
    Address, BoxError, Bytes, InPlace, Interface, Layer, LayerUnit, Linker, Object, Responsibility,
    Result, Session,
};
use orc_layers::cache::{Cache, CacheLayer, Key, MemoryStore, Store};
use orc_layers::{Compiler, Identity, Module};
use orc_link::InProcess;
use serde::ser::{Serialize, SerializeTuple, Serializer};

/// The magic number, the format and the seal.
const HEADER: usize = 44;

/// The functions that the cold start has called. The module's `novel` is not among them.
const CALLED: [&str; 3] = ["first", "second", "jump"];

static BITCODE: LazyLock<Bytes> = LazyLock::new(|| {
    Module::parse(include_str!("warm_start.ll")).and_then(|mut it| it.to_bitcode()).unwrap()
});

/// What a cold start in each mode has left.
static FILLED: LazyLock<Arc<MemoryStore>> = LazyLock::new(|| {
    let store = Arc::new(MemoryStore::new(1 << 20));
    for mode in Mode::ALL {
        start(mode, Cache::new(Arc::clone(&store)), &CALLED).expect("the module is valid");
    }
    store
});

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Split,
    Lazy,
    Tiered,
}

impl Mode {
    const ALL: [Self; 3] = [Self::Split, Self::Lazy, Self::Tiered];
    /// Each is tried with and without a function that the cache lacks.
    const WAYS: u8 = 2 * Self::ALL.len() as u8;
}

/// Takes an input: the way to start, which read of the cache to answer, and the entry's body.
pub fn run(input: &[u8]) -> Result<()> {
    // An entry can be made to end only with a zero, as all those of the seeds do.
    let [way, turn, body @ .., _] = input else { return Ok(()) };
    let forgery = Some((usize::from(*turn), Unsealed(body.to_vec())));
    start_warm(*way, Arc::new(Tampered { forgery, given: Mutex::default() }))
}

/// The inputs that change nothing: one for each entry that each way reads. Then one sealed entry.
pub fn seeds() -> Result<Vec<Vec<u8>>> {
    let (mut seeds, mut sealed) = (Vec::new(), None);
    for way in 0..Mode::WAYS {
        let store = Arc::new(Tampered { forgery: None, given: Mutex::default() });
        start_warm(way, Arc::clone(&store))?;
        for (entry, turn) in store.given.lock().unwrap().iter().zip(0..) {
            seeds.extend(entry.as_ref().map(|entry| [&[way, turn], &entry[HEADER..]].concat()));
            sealed = sealed.or(entry.as_deref().map(Vec::from));
        }
    }
    Ok(seeds.into_iter().chain(sealed).collect())
}

fn start_warm(way: u8, store: Arc<Tampered>) -> Result<()> {
    let way = usize::from(way % Mode::WAYS);
    let called = [&CALLED[..], &["novel"][..way % 2]].concat();
    start(Mode::ALL[way / 2], Cache::new(store), &called)
}

/// Adds the module, and has the functions that are `called` compiled for their last tier.
fn start(mode: Mode, cache: Cache, called: &[&str]) -> Result<()> {
    let tier = |name| Arc::new(CacheLayer::new(Arc::new(Sham("")), Sham(name), cache.clone()));
    let (first, last) = (tier("first"), tier("last"));
    let module = Module::unparsed("module", BITCODE.clone());
    last.recall_symbols(&module)?;
    let (interface, _) = (module.interface()?, module.needs()?);

    let mut options = LazyOptions::default();
    options.tiers = (mode == Mode::Tiered).then(|| Tiers::new(first, Arc::new(orc_cod::BreakEven)));
    let lazy = Arc::new(LazyLayer::new(Arc::new(InProcess::new()), last.clone(), options));
    let mut options = SplitOptions::default();
    (options.threads, options.smallest_piece) = (NonZeroUsize::new(4).unwrap(), 1);
    let layer: Arc<dyn Layer<Module>> = match mode {
        Mode::Split => Arc::new(SplitLayer::new(last, options)),
        Mode::Lazy | Mode::Tiered => lazy.clone(),
    };

    let session = Session::with_dispatcher(Arc::new(InPlace));
    let dylib = session.create_dylib("main");
    // SAFETY: nothing is called, and the linker registers no constructor.
    unsafe { dylib.define(interface, LayerUnit::new(layer, module)) }?;
    called
        .iter()
        .try_for_each(|&name| dylib.lookup(name).and_then(|_| lazy.move_up(name)).map(drop))
}

/// The compiler of the tier with this name, or the linker.
struct Sham(&'static str);

impl Compiler for Sham {
    fn compile(&self, module: Module) -> Result<Object> {
        Ok(Object::new(module.name(), vec![0]))
    }

    fn identity(&self) -> Option<Identity> {
        Some(Identity::new(self.0))
    }
}

impl Layer<Object> for Sham {
    fn emit(&self, responsibility: Responsibility, _: Object) {
        let resolved = responsibility.resolve(|_| Some(Address::new(0x1000).into()));
        drop(resolved.and_then(|resolved| resolved.emit()));
    }
}

impl Linker for Sham {
    fn interface(&self, object: &Object) -> Result<Interface> {
        Ok(Interface::new(object.name()))
    }
}

/// The [`FILLED`] store, which keeps nothing more.
struct Tampered {
    /// The number of a read, and what that gets in place of the truth.
    forgery: Option<(usize, Unsealed)>,
    /// What each read has got.
    given: Mutex<Vec<Option<Bytes>>>,
}

impl Store for Tampered {
    fn get(&self, key: &Key) -> Result<Option<Bytes>, BoxError> {
        let mut given = self.given.lock().unwrap();
        let entry = match &self.forgery {
            Some((turn, body)) if *turn == given.len() => {
                let store = Arc::new(MemoryStore::new(1 << 30));
                Cache::new(Arc::clone(&store)).put(key, body, &[]);
                store.get(key)?
            }
            _ => FILLED.get(key)?,
        };
        given.push(entry.clone());
        Ok(entry)
    }

    fn put(&self, _: &Key, _: Bytes) -> Result<(), BoxError> {
        Ok(())
    }
}

/// The body of an entry but for its last byte. A cache takes it for a note, and adds a zero to say
/// that there are no objects.
struct Unsealed(Vec<u8>);

impl Serialize for Unsealed {
    /// A tuple is stored with no length before it.
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut tuple = serializer.serialize_tuple(self.0.len())?;
        self.0.iter().try_for_each(|byte| tuple.serialize_element(byte))?;
        tuple.end()
    }
}
