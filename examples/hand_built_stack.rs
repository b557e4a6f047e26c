//! A JIT put together from the separate crates, with no facade, and a layer of our own in it:
//!
//! ```text
//! compile on demand ─► level selection ─► logging ─► transform ─► compile ─► link
//! ```
//!
//! Run it with `cargo run --example hand_built_stack`.

use std::sync::{Arc, mpsc};

use orc_cod::{Alone, LazyLayer, LazyOptions};
use orc_core::{Layer, LayerUnit, LibraryGenerator, Responsibility, Scope, Session};
use orc_layers::{
    CompileLayer, Level, LevelSelector, LlvmCompiler, Module, Optimizer, Target, TransformLayer,
};
use orc_link::ObjectLinker;

const IR: &str = r#"
    declare i64 @labs(i64)

    define i64 @cold(i64 %x) {
      %magnitude = call i64 @labs(i64 %x)
      %result = call i64 @hot(i64 %magnitude)
      ret i64 %result
    }

    define i64 @hot(i64 %x) "orc-level"="3" {
      %result = mul i64 %x, 2
      ret i64 %result
    }

    define i64 @unused() {
      ret i64 0
    }"#;

/// Our layer: it tells which functions pass through it, and at what level.
struct Logging {
    level: Level,
    log: mpsc::Sender<String>,
    next: Arc<dyn Layer<Module>>,
}

impl Layer<Module> for Logging {
    fn emit(&self, responsibility: Responsibility, module: Module) {
        for symbol in responsibility.symbols() {
            // The layer above calls a function's code `NAME.body.N`, and its stub `NAME`.
            if let Some((name, _)) = symbol.name.to_string().split_once(".body") {
                let _ = self.log.send(format!("{name} at {:?}", self.level));
            }
        }
        self.next.emit(responsibility, module);
    }
}

fn main() -> anyhow::Result<()> {
    // The layers, from the bottom up.
    let (log, logged) = mpsc::channel();
    let link = Arc::new(ObjectLinker::new());
    let executor = link.executor().clone();
    let select = LevelSelector::new(Level::O0, move |level| {
        let compile = CompileLayer::new(link.clone(), LlvmCompiler::new(Target::host(), level));
        let transform =
            TransformLayer::new(Arc::new(compile), Optimizer::new(Target::host(), level));
        Arc::new(Logging { level, log: log.clone(), next: Arc::new(transform) })
    });
    let mut options = LazyOptions::default();
    options.partitioner = Arc::new(Alone);
    let on_demand = Arc::new(LazyLayer::new(executor.clone(), Arc::new(select), options));

    // The symbol tables: our code, and behind it what the process has.
    let session = Session::new();
    let [main, process] = ["main", "process"].map(|name| session.create_dylib(name));
    main.search_also(&process, Scope::Exported)?;
    let module = Module::parse(IR)?;
    // SAFETY: the module is harmless, and so is what it takes from the process.
    unsafe {
        process.add_generator(LibraryGenerator::new(executor.process()))?;
        main.define(module.interface()?, LayerUnit::new(on_demand, module))?;
    }

    let symbol = main.lookup("cold")?;
    let address = symbol.address().expect("a function has an address");
    // SAFETY: that is the function's type, and `symbol` keeps it alive.
    let cold: extern "C" fn(i64) -> i64 = unsafe { std::mem::transmute(address.as_ptr::<()>()) };
    assert_eq!(logged.try_iter().count(), 0, "nothing is compiled until it is called");

    assert_eq!(cold(-21), 42);
    let compiled: Vec<_> = logged.try_iter().collect();
    println!("Compiled {}", compiled.join(", then "));
    assert_eq!(compiled, ["cold at O0", "hot at O3"]);
    Ok(())
}
