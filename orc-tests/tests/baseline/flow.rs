//! Random graphs of blocks, irreducible ones too, whose values live long and change places.

use std::fmt::Write;

use fastrand::Rng;

use crate::support::both_jits;

/// More than there are registers.
const VARIABLES: usize = 9;

/// Keeps its variables in memory, so that LLVM works out the phis.
fn function(name: &str, random: &mut Rng) -> String {
    let blocks = random.usize(2..12);
    let mut ir =
        format!("define i64 @{name}(i64 %seed) {{\n%fuel = alloca i64\nstore i64 60, ptr %fuel\n");
    for variable in 0..VARIABLES {
        let v = format!("%v{variable}");
        writeln!(
            ir,
            "{v} = alloca i64\n{v}.0 = mul i64 %seed, {}\nstore i64 {v}.0, ptr {v}",
            random.i64(..)
        )
        .unwrap();
    }
    ir += "br label %b0\n";
    for block in 0..blocks {
        let b = format!("%b{block}");
        writeln!(
            ir,
            "b{block}:\n{b}.fuel = load i64, ptr %fuel\n{b}.left = add i64 {b}.fuel, -1\nstore i64 {b}.left, ptr %fuel
             {b}.empty = icmp eq i64 {b}.left, 0\nbr i1 {b}.empty, label %end, label {b}.work\nb{block}.work:"
        )
        .unwrap();
        for step in 0..random.usize(1..5) {
            let (s, [x, y]) = (format!("{b}.{step}"), [(); 2].map(|()| random.usize(..VARIABLES)));
            let result = match random.u8(..5) {
                0 => format!("add i64 {s}.x, 7"),
                1 => format!("call i64 @mix(i64 {s}.y, i64 {s}.x)"),
                2 => format!("sub i64 {s}.x, {s}.y"),
                3 => format!("mul i64 {s}.x, -7046029254386353131"),
                _ => format!("freeze i64 {s}.x"),
            };
            writeln!(
                ir,
                "{s}.x = load i64, ptr %v{x}\n{s}.y = load i64, ptr %v{y}\n{s} = {result}
                 store i64 {s}.y, ptr %v{x}\nstore i64 {s}, ptr %v{y}"
            )
            .unwrap();
        }
        ir += &exit(&b, blocks, random);
    }
    ir += "end:\n%sum0 = freeze i64 0\n";
    for v in 0..VARIABLES {
        let next = v + 1;
        writeln!(
            ir,
            "%end{v} = load i64, ptr %v{v}\n%sum{next} = call i64 @mix(i64 %sum{v}, i64 %end{v})"
        )
        .unwrap();
    }
    ir + &format!("ret i64 %sum{VARIABLES}\n}}\n")
}

fn exit(b: &str, blocks: usize, random: &mut Rng) -> String {
    let [one, other] = [(); 2].map(|()| format!("label %b{}", random.usize(..blocks)));
    match random.u8(..4) {
        0 => format!("br {one}\n"),
        1 => format!("{b}.test = icmp slt i64 {b}.0, {b}.0.y\nbr i1 {b}.test, {one}, {other}\n"),
        _ => {
            // Dense runs, and gaps between them.
            let spacing = random.usize(1..40);
            let values = (-128..128).filter(|value: &i32| value % 64 < 9).step_by(spacing);
            let cases: String = values
                .map(|value| format!("i8 {value}, label %b{} ", random.usize(..blocks)))
                .collect();
            format!("{b}.byte = trunc i64 {b}.0 to i8\nswitch i8 {b}.byte, {one} [{cases}]\n")
        }
    }
}

#[test]
fn any_graph_gives_what_llvm_makes_it_give() {
    const FUNCTIONS: usize = 200;
    let mut random = Rng::with_seed(2);
    let mut ir = String::from(
        "define i64 @mix(i64 %x, i64 %y) {
           %turned = call i64 @llvm.fshl.i64(i64 %x, i64 %x, i64 13)
           %mixed = xor i64 %turned, %y
           ret i64 %mixed
         }",
    );
    ir.extend((0..FUNCTIONS).map(|number| function(&format!("f{number}"), &mut random)));
    let mut module = orc_jit::Module::parse(ir).unwrap();
    let passes = orc_jit::Passes::parse("mem2reg").unwrap();
    orc_jit::orc_layers::Optimizer::new(Default::default(), passes).optimize(&mut module).unwrap();
    let ir = module.to_text().unwrap();
    assert!(ir.matches(" phi ").count() > 10 * FUNCTIONS);

    let jits = both_jits(&ir);
    for name in (0..FUNCTIONS).map(|number| format!("f{number}")) {
        // SAFETY: it has that type, and only computes.
        let functions = jits
            .each_ref()
            .map(|jit| unsafe { jit.function::<extern "C" fn(u64) -> u64>(&name) }.unwrap());
        for seed in [(); 20].map(|()| random.u64(..)) {
            assert_eq!(functions[0].call(seed), functions[1].call(seed), "{name}({seed})");
        }
    }
}
