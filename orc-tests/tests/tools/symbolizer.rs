use orc_jit::{Address, Jit, Module};
use orc_tests::Fixture;

use crate::support::{add, output, with_objects};

const SOURCE: &str = r#"
//- shapes.cpp
namespace shapes {
volatile int sink;
inline __attribute__((always_inline)) void note(int value) {
    sink = value;
}
__attribute__((noinline)) static void *where() { return __builtin_return_address(0); }
void *area(int side) {
    note(side * side);
    void *place = where();
    note(side);
    return place;
}
}
"#;

fn symbolizing(fixture: &Fixture, names: &[&str]) -> Jit {
    with_objects(Jit::builder().symbolizer(true), fixture, names)
}

fn address(jit: &Jit, name: &str) -> Address {
    jit.lookup(name).unwrap().address().unwrap()
}

/// Every byte of a function, against LLVM's reading of the same object.
#[test]
fn lines_agree_with_llvm_symbolizer() {
    let fixture = Fixture::new(SOURCE);
    let compilers =
        ["$CXX -g", "$CXX -gdwarf-4 -gz=zstd", "g++ -O1 -g -gz", "g++ -O1 -g -gz=zlib-gnu"];
    for compiler in compilers {
        let plain = compiler.split(" -gz").next().unwrap();
        output(&fixture.sh(&format!("{compiler} -fPIC -c shapes.cpp")));
        output(&fixture.sh(&format!("{plain} -fPIC -shared shapes.cpp -o shapes.so")));
        let symbols = output(&fixture.sh("nm -S shapes.so"));
        let line = symbols.lines().find(|line| line.ends_with("_ZN6shapes4areaEi")).unwrap();
        let [start, size] = [0, 17].map(|at| u64::from_str_radix(&line[at..at + 16], 16).unwrap());
        let addresses: String = (start..start + size).map(|at| format!(" {at:#x}")).collect();
        let command = format!("llvm-symbolizer-22 -e shapes.so -s --functions=none {addresses}");
        let expected = output(&fixture.sh(&command));

        let jit = symbolizing(&fixture, &["shapes.o"]);
        let (area, mut found) = (address(&jit, "_ZN6shapes4areaEi"), String::new());
        for offset in 0..size {
            let location = jit.locate(area + offset).unwrap();
            assert_eq!(location.function.to_string(), "shapes::area(int)");
            assert_eq!(location.offset, offset);
            for place in location.source {
                let file = place.file.file_name().unwrap().display();
                let [line, column] = [place.line, place.column].map(Option::unwrap_or_default);
                found += &format!("{file}:{line}:{column}\n");
            }
            found += "\n";
        }
        assert!(found.contains("shapes.cpp:4:"), "nothing was inlined");
        assert_eq!(found, expected, "{compiler}");
    }
}

#[test]
fn a_return_address_in_compiled_ir() {
    let fixture = Fixture::new(SOURCE).build("$CXX -g -c -emit-llvm shapes.cpp");
    let jit = Jit::builder().symbolizer(true).build().unwrap();
    let module = Module::from_bytes("shapes.bc", fixture.read("shapes.bc")).unwrap();
    // SAFETY: the module is harmless, and this is the function's type.
    let place = unsafe {
        jit.add_module(module).unwrap();
        jit.function::<extern "C" fn(i32) -> *const u8>("_ZN6shapes4areaEi").unwrap().call(3)
    };
    let text = jit.locate(Address::from_ptr(place.wrapping_sub(1))).unwrap().to_string();
    assert!(text.starts_with("shapes::area(int)+0x") && text.ends_with("shapes.cpp:9"), "{text}");
    assert!(text.contains("(shapes.bc)"), "{text}");
}

#[test]
fn entries_go_with_the_code_and_not_before() {
    let fixture = Fixture::new(
        "//- bare.s
         .globl first, second
         first: nop; nop
         local: nop
         second: ret",
    )
    .build("$CC -c bare.s -w");
    let jit = symbolizing(&fixture, &[]);
    let tracker = add(&jit, fixture.path("bare.o"));
    let (handle, start) = (jit.lookup("second").unwrap(), address(&jit, "first"));
    let describe = |offset| jit.locate(start + offset).map(|location| location.to_string());
    let expected = ["first+0x0", "first+0x1", "local+0x0", "second+0x0"];
    assert_eq!([0, 1, 2, 3].map(describe), expected.map(|it| Some(format!("{it} (bare.o)"))));
    assert_eq!(describe(4), None);
    tracker.remove();
    assert!(describe(0).is_some());
    drop(handle);
    assert_eq!(describe(0), None);
}
