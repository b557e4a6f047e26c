//! A small language over floats, built with inkwell. Redefining a function changes its callers.
//!
//! ```text
//! $ cargo run --example inkwell_repl --features inkwell
//! > def twice(x) x * 2
//! > twice(21)
//! 42
//! > def fib(n) if n < 2 then n else fib(n - 1) + fib(n - 2)
//! ```

mod codegen;
mod syntax;

use std::collections::HashMap;
use std::io::{BufRead, IsTerminal, Write, stdin, stdout};

use orc_jit::orc_core::BoxError;
use orc_jit::{Function, Jit, Redirectable, Symbol};

use crate::syntax::{Expression, Line};

struct Repl {
    jit: Jit,
    /// How many arguments each function takes.
    arities: HashMap<String, usize>,
    /// What callers are linked to: a stub that leads to the newest body.
    stubs: HashMap<String, Redirectable>,
}

impl Repl {
    fn new() -> Result<Self, BoxError> {
        Ok(Self { jit: Jit::new()?, arities: HashMap::new(), stubs: HashMap::new() })
    }

    fn run(&mut self, line: &str) -> Result<Option<f64>, BoxError> {
        match syntax::parse(line)? {
            Line::Empty => Ok(None),
            Line::Definition { name, parameters, body } => {
                self.define(name, &parameters, &body).map(|()| None)
            }
            Line::Expression(expression) => {
                let body = self.compile(codegen::module(&[], &expression, &self.arities)?)?;
                // SAFETY: it has no parameters, and returns a float.
                let function = unsafe { Function::<extern "C" fn() -> f64>::new(body)? };
                Ok(Some(function.call()))
            }
        }
    }

    fn define(
        &mut self,
        name: &str,
        parameters: &[&str],
        body: &Expression,
    ) -> Result<(), BoxError> {
        let mut arities = self.arities.clone();
        let arity = *arities.entry(name.into()).or_insert(parameters.len());
        if arity != parameters.len() {
            return Err(format!("the number of parameters of `{name}` must stay {arity}").into());
        }
        let module = codegen::module(parameters, body, &arities)?;
        if !self.stubs.contains_key(name) {
            let (stub, _) = self.jit.add_redirectable(codegen::symbol(name))?;
            self.stubs.insert(name.into(), stub);
        }
        let body = self.compile(module)?;
        // SAFETY: the body has the type that callers expect, and none of them is running.
        unsafe {
            self.stubs[name].redirect(&body)?;
            self.stubs[name].release_old_targets();
        }
        self.arities = arities;
        Ok(())
    }

    /// Compiles the module's one function, which lives for as long as the symbol or a stub needs it.
    fn compile(&self, module: orc_jit::Module) -> orc_jit::Result<Symbol> {
        // SAFETY: our language only computes.
        let tracker = unsafe { self.jit.add_module(module)? };
        let body = self.jit.lookup(codegen::BODY);
        tracker.remove();
        body
    }
}

/// Checks that a redefinition reaches a caller that was compiled before it.
fn check() -> Result<(), BoxError> {
    let mut repl = Repl::new()?;
    repl.run("def step(x) x + 1")?;
    repl.run("def two_steps(x) step(step(x))")?;
    assert_eq!(repl.run("two_steps(0)")?, Some(2.0));
    repl.run("def step(x) x + 21")?;
    assert_eq!(repl.run("two_steps(0)")?, Some(42.0));
    Ok(())
}

fn main() -> Result<(), BoxError> {
    check()?;
    let mut repl = Repl::new()?;
    let prompt = if stdin().is_terminal() { "> " } else { "" };
    eprint!("{prompt}");
    for line in stdin().lock().split(b'\n') {
        match repl.run(&String::from_utf8_lossy(&line?)) {
            Ok(Some(value)) => writeln!(stdout(), "{value}")?,
            Ok(None) => {}
            Err(error) => eprintln!("error: {error}"),
        }
        eprint!("{prompt}");
    }
    Ok(())
}
