//! Making inputs, and examining objects with independent tools.

use std::io::Write;
use std::process::{Command, Output};

use orc_core::Object;
use orc_layers::{Compiler, Error, Level, LlvmCompiler, Module, Optimizer, Target};
use tempfile::NamedTempFile;

pub(crate) const LEVELS: [Level; 4] = [Level::O0, Level::O1, Level::O2, Level::O3];

pub(crate) const ANSWER: &str = "define i32 @main() {\n  ret i32 42\n}\n";

/// Valid IR that no host's code generator can select.
pub(crate) const UNSELECTABLE: &str = "
    define i32 @f() {
      %id = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
      ret i32 %id
    }";

/// Parses, but uses a value before its definition.
pub(crate) const INVALID: &str = "
    define i32 @f() {
      %a = add i32 %b, 1
      %b = add i32 1, 1
      ret i32 %a
    }";

fn file(contents: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(contents).unwrap();
    file
}

/// The standard output of a tool that is given `input` as its last argument.
pub(crate) fn tool(command: &str, input: &[u8]) -> Vec<u8> {
    let input = file(input);
    let mut words = command.split_whitespace();
    let output = Command::new(words.next().unwrap()).args(words).arg(input.path()).output();
    let output = output.unwrap_or_else(|error| panic!("{command}: {error}"));
    assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

pub(crate) fn inspect(command: &str, object: &Object) -> String {
    String::from_utf8(tool(command, object.bytes())).unwrap()
}

/// Clang's bitcode for `source`, which is C unless the flags say otherwise.
pub(crate) fn clang(flags: &str, source: &str) -> Vec<u8> {
    tool(&format!("clang-22 -c -emit-llvm -o - -xc {flags}"), source.as_bytes())
}

pub(crate) fn module(bytes: impl AsRef<[u8]>) -> Module {
    Module::from_bytes("input", bytes.as_ref().to_vec()).unwrap()
}

/// Runs the code generator alone.
pub(crate) fn compile(module: Module) -> orc_core::Result<Object> {
    LlvmCompiler::new(Target::host(), Level::O0).compile(module)
}

/// Runs the standard passes and the code generator.
pub(crate) fn build(mut module: Module, level: Level) -> Object {
    Optimizer::new(Target::host(), level).optimize(&mut module).unwrap();
    LlvmCompiler::new(Target::host(), level).compile(module).unwrap()
}

/// Links `object` with the system's linker and runs it.
pub(crate) fn run(object: &Object) -> Output {
    let directory = tempfile::tempdir().unwrap();
    let program = directory.path().join("program");
    tool(&format!("clang++-22 -pie -o {}", program.display()), object.bytes());
    Command::new(program).output().unwrap()
}

/// The cause of a failure, which must name the module.
#[track_caller]
pub(crate) fn cause<T: std::fmt::Debug>(result: orc_core::Result<T>) -> Error {
    let error = result.unwrap_err();
    assert!(error.to_string().starts_with("input: "), "{error}");
    error.cause::<Error>().unwrap().clone()
}

/// Runs the calling test again, alone in a process. There it runs `body`, and gives `None`.
pub(crate) fn isolated(body: impl FnOnce()) -> Option<Output> {
    const MARKER: &str = "ORC_LAYERS_ISOLATED_TEST";
    if std::env::var_os(MARKER).is_some() {
        body();
        return None;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
    Some(command.env(MARKER, "1").output().unwrap())
}

/// Runs `body` alone in a process, where it must succeed and print no error.
pub(crate) fn silently(body: impl FnOnce()) {
    if let Some(output) = isolated(body) {
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        assert!(output.status.success(), "{}", output.status);
        assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"));
    }
}

/// A C++ program with templates, exceptions, constructors and a thread-local. It prints `caught 7`.
pub(crate) const CXX_PROGRAM: &str = r#"
    extern "C" int printf(const char *, ...);
    struct Base { virtual int get() const { return 1; } virtual ~Base() {} };
    template <int N> struct Derived : Base { int get() const override { return N; } };
    inline int &counter() { static int value = Derived<2>().get(); return value; }
    thread_local int depth = 1;
    struct Start { Start() { counter() += depth; } } start;
    __attribute__((noinline)) void fail(int n) { if (n) throw Derived<4>(); }
    int main(int argc, char **) {
      try { fail(argc); } catch (const Base &e) { printf("caught %d\n", e.get() + counter()); }
    }"#;

/// A C program with a jump table, label addresses, floats and a loop. It prints `1275 4.5 2`.
pub(crate) const C_PROGRAM: &str = r#"
    int printf(const char *, ...);
    int values[50];
    static double pick(int n) {
      switch (n) { case 0: return 1.5; case 1: return 4.5; case 2: return printf("a");
                   case 3: return printf("bc"); case 4: return values[n]; }
      return 0;
    }
    int jump(int n) { static void *to[] = {&&a, &&b}; goto *to[n]; a: return 1; b: return 2; }
    int main(int argc, char **argv) {
      int sum = 0;
      for (int i = 0; i < 50; i++) values[i] = i + argc;
      for (int i = 0; i < 50 * argc; i++) sum += values[i];
      printf("%d %g %d\n", sum, pick(argc), jump(argc));
    }"#;
