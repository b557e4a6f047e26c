//! Every operation at every type, on edge values and random ones.

use std::fmt::Write;

use fastrand::Rng;

use crate::support::both_jits;

/// `%a`, `%b` and `%c` are of type `T`, and the last line makes the result, whose type comes first.
/// `C` is the type of a comparison, `S` is `T` as intrinsics spell it, and `N` is a lane's width.
const INTEGER: &[(&str, &str)] = &[
    ("T", "«add,sub,mul,and,or,xor» T %a, %b"),
    ("T", "«add,sub,mul,and,or,xor» T %a, splat(-3)"),
    ("T", "«add,sub,mul» T splat(1), %b"),
    ("T", "%n = urem T %b, splat(N) | «shl,lshr,ashr» T %a, %n"),
    ("T", "«shl,lshr,ashr» T %a, splat(2)"),
    ("T", "%d = or T %b, splat(2) | %e = and T %d, splat(-2) | «udiv,urem,sdiv,srem» T %a, %e"),
    ("C", "icmp «eq,ne,ult,ule,ugt,uge,slt,sle,sgt,sge» T %a, %b"),
    ("C", "icmp «eq,ult,slt,sge» T %a, splat(-2)"),
    ("T", "%p = icmp slt T %a, %b | select C %p, T %c, T %a"),
    ("T", "%p = trunc T %a to C | «zext,sext» C %p to T"),
    ("T", "call T @llvm.«umin,umax,smin,smax,uadd.sat,usub.sat,sadd.sat,ssub.sat».S(T %a, T %b)"),
    ("T", "call T @llvm.«abs,ctlz,cttz».S(T %a, i1 false)"),
    ("T", "call T @llvm.ctpop.S(T %a)"),
    ("T", "call T @llvm.«fshl,fshr».S(T %a, T %b, T %c)"),
    ("T", "call T @llvm.«fshl,fshr».S(T %a, T %b, T splat(3))"),
    ("T", "call T @llvm.«ucmp,scmp».S.S(T %a, T %b)"),
    (
        "T",
        "%p = call {T, C} @llvm.«uadd,sadd,usub,ssub,umul,smul».with.overflow.S(T %a, T %b) | extractvalue {T, C} %p, 0",
    ),
    (
        "C",
        "%p = call {T, C} @llvm.«uadd,sadd,usub,ssub,umul,smul».with.overflow.S(T %a, T %b) | extractvalue {T, C} %p, 1",
    ),
];

const SCALAR_INTEGER: &[(&str, &str)] = &[
    ("float", "«sitofp,uitofp» T %a to float"),
    ("double", "«sitofp,uitofp» T %a to double"),
    (
        "i64",
        "%p = getelementptr {i8, [3 x i32]}, ptr null, T %a, i32 1, T %b | ptrtoint ptr %p to i64",
    ),
];

const WHOLE_BYTES: &[(&str, &str)] = &[
    ("T", "store T %b, ptr %out | atomicrmw «xchg,add,sub» ptr %out, T %a seq_cst"),
    (
        "T",
        "store T %b, ptr %out | %o = atomicrmw «xchg,add,sub» ptr %out, T %a monotonic | load atomic T, ptr %out acquire, align 8",
    ),
    (
        "T",
        "store atomic T %b, ptr %out seq_cst, align 8 | %o = cmpxchg ptr %out, T %a, T %c seq_cst seq_cst | load T, ptr %out",
    ),
    (
        "C",
        "store T %b, ptr %out | fence seq_cst | %o = cmpxchg ptr %out, T %a, T %c acquire acquire | extractvalue {T, C} %o, 1",
    ),
];

const WIDE: &[(&str, &str)] = &[
    ("T", "«add,sub,mul,and,or,xor» T %a, %b"),
    ("T", "«add,mul,and» T %a, -184467440737095516190"),
    ("T", "«shl,lshr,ashr» T %a, 1"),
    ("T", "«shl,lshr,ashr» T %a, 64"),
    ("T", "«shl,lshr,ashr» T %a, 127"),
    ("T", "%n = trunc T %a to i20 | «zext,sext» i20 %n to T"),
    ("T", "%p = trunc T %a to i1 | select i1 %p, T %b, T %c"),
];

const FLOAT: &[(&str, &str)] = &[
    ("T", "«fadd,fsub,fmul,fdiv,frem» T %a, %b"),
    ("T", "«fadd,fdiv» T %a, splat(-1.5)"),
    ("T", "fneg T %a"),
    ("C", "fcmp «false,oeq,ogt,oge,olt,ole,one,ord,ueq,ugt,uge,ult,ule,une,uno,true» T %a, %b"),
    ("T", "call T @llvm.«fabs,sqrt».S(T %a)"),
    ("T", "call T @llvm.copysign.S(T %a, T %b)"),
    ("T", "call T @llvm.fmuladd.S(T %a, T %b, T %c)"),
];

/// Each is for one type. A conversion that is out of range is replaced by zero.
const PARTICULAR: &[(&str, &str, &str)] = &[
    ("i16", "T", "call T @llvm.bswap.S(T %a)"),
    ("i48", "T", "call T @llvm.bswap.S(T %a)"),
    ("i64", "T", "call T @llvm.bswap.S(T %a)"),
    ("i64", "T", "«add,and,mul» T %a, 81985529216486895"),
    ("float", "double", "fpext T %a to double"),
    ("double", "float", "fptrunc T %a to float"),
    (
        "double",
        "i64",
        "%m = call T @llvm.fabs.S(T %a) | %p = fcmp olt T %m, 0x43F0000000000000 | %x = fptoui T %m to i64 | select i1 %p, i64 %x, i64 0",
    ),
    (
        "float",
        "i64",
        "%m = call T @llvm.fabs.S(T %a) | %p = fcmp olt T %m, 0x43F0000000000000 | %x = fptoui T %m to i64 | select i1 %p, i64 %x, i64 0",
    ),
    (
        "double",
        "i32",
        "%m = call T @llvm.fabs.S(T %a) | %p = fcmp olt T %m, 0x41F0000000000000 | %x = fptoui T %m to i32 | select i1 %p, i32 %x, i32 0",
    ),
    (
        "float",
        "i16",
        "%m = call T @llvm.fabs.S(T %a) | %p = fcmp olt T %m, 32000.0 | %x = fptosi T %a to i16 | select i1 %p, i16 %x, i16 0",
    ),
    (
        "<4 x i16>",
        "i16",
        "call i16 @llvm.vector.reduce.«add,mul,and,or,xor,umin,umax,smin,smax».S(T %a)",
    ),
    ("<4 x i16>", "T", "shufflevector T %a, T %b, <4 x i32> <i32 7, i32 0, i32 4, i32 2>"),
    (
        "<4 x i16>",
        "i16",
        "%i = extractelement T %b, i32 1 | %j = and i16 %i, 3 | extractelement T %a, i16 %j",
    ),
    (
        "<4 x i16>",
        "T",
        "%i = extractelement T %b, i32 1 | %j = and i16 %i, 3 | insertelement T %a, i16 %i, i16 %j",
    ),
    ("<4 x i16>", "i64", "bitcast T %a to i64"),
    ("<4 x i16>", "<8 x i8>", "bitcast T %a to <8 x i8>"),
    (
        "<3 x i16>",
        "i48",
        "%x = bitcast T %a to <2 x i24> | %y = add <2 x i24> %x, <i24 1, i24 2> | bitcast <2 x i24> %y to i48",
    ),
    ("<16 x i8>", "i16", "%p = icmp ult T %a, %b | bitcast C %p to i16"),
    ("<2 x i64>", "T", "%p = getelementptr i32, ptr null, T %a | ptrtoint <2 x ptr> %p to T"),
    (
        "i32",
        "i8",
        "%s = insertvalue {i64, [2 x {i8, i32}]} zeroinitializer, i32 %a, 1, 1, 1 | store {i64, [2 x {i8, i32}]} %s, ptr %spare | %p = getelementptr i8, ptr %spare, i64 21 | load i8, ptr %p",
    ),
];

/// The number of lanes, if it is a vector, and their type.
fn parts(of: &str) -> (Option<&str>, &str) {
    let vector = of.strip_prefix('<').and_then(|rest| rest.strip_suffix('>')?.split_once(" x "));
    vector.map_or((None, of), |(count, lane)| (Some(count), lane))
}

fn lane_bits(of: &str) -> u32 {
    match parts(of).1 {
        "float" => 32,
        "double" => 64,
        integer => integer[1..].parse().unwrap(),
    }
}

/// One text for each choice in `«a,b»`, for the type `of`.
fn expand(template: &str, of: &str) -> Vec<String> {
    let (count, lane) = parts(of);
    let short = lane.replace("float", "f32").replace("double", "f64");
    let (flags, short) = match count {
        Some(count) => (format!("<{count} x i1>"), format!("v{count}{short}")),
        None => ("i1".into(), short),
    };
    let (before, rest) = template.split_once('«').unwrap_or((template, "»"));
    let (choices, after) = rest.split_once('»').unwrap();
    let fill = |choice| {
        let mut text = format!("{before}{choice}{after}");
        text = text.replace('N', &lane_bits(of).to_string()).replace('S', &short);
        while let Some((head, tail)) = text.split_once("splat(") {
            let (value, tail) = tail.split_once(')').unwrap();
            let value = count.map_or(value.into(), |_| format!("splat ({lane} {value})"));
            text = format!("{head}{value}{tail}");
        }
        text.replace('C', &flags).replace('T', of)
    };
    choices.split(',').map(fill).collect()
}

struct Case {
    operands: &'static str,
    result: String,
    text: String,
}

impl Case {
    fn write(&self, number: usize, ir: &mut String) {
        let Self { operands: of, result, text } = self;
        let mut lines: Vec<_> = text.split(" | ").collect();
        let last = lines.pop().unwrap();
        // Bits in memory are packed, and those beyond an odd width are not defined.
        let stored = match parts(result) {
            (Some(count), "i1") => format!("zext {result} %r to <{count} x i8>"),
            (None, lane) if lane.starts_with('i') && lane_bits(lane) < 64 => {
                format!("zext {lane} %r to i64")
            }
            _ => format!("freeze {result} %r"),
        };
        let stored_type = stored.split_once(" to ").map_or(&**result, |it| it.1);
        let load = |name: &str| match parts(of) {
            (None, lane) if lane.starts_with('i') && !lane_bits(of).is_multiple_of(8) => {
                format!("%w{name} = load i64, ptr %p{name}\n%{name} = trunc i64 %w{name} to {of}")
            }
            _ => format!("%{name} = load {of}, ptr %p{name}, align 8"),
        };
        let (loads, lines) = (["a", "b", "c"].map(load).join("\n"), lines.join("\n"));
        writeln!(
            ir,
            "define void @f{number}(ptr %pa, ptr %pb, ptr %pc, ptr %out) #0 {{
               %spare = alloca [4 x i64]
               {loads}\n{lines}\n%r = {last}\n%stored = {stored}
               store {stored_type} %stored, ptr %out, align 8
               ret void
             }}"
        )
        .unwrap();
    }
}

fn cases(types: &[&'static str], templates: &[(&str, &str)]) -> Vec<Case> {
    let each = |(&operands, &(result, template)): (&&'static str, &(&str, &str))| {
        let result = expand(result, operands).remove(0);
        let case = move |text| Case { operands, result: result.clone(), text };
        expand(template, operands).into_iter().map(case)
    };
    types.iter().flat_map(|of| templates.iter().map(move |it| (of, it))).flat_map(each).collect()
}

/// Bytes whose lanes are often at the edges of their range.
fn input(of: &str, random: &mut Rng) -> [u64; 2] {
    const FLOATS: [f64; 12] = [
        0.0,
        1.0,
        0.1,
        2.5,
        31999.5,
        3e9,
        4294967295.0,
        9.3e18,
        1.8e19,
        1e-320,
        f64::INFINITY,
        f64::NAN,
    ];
    let bits = lane_bits(of).min(64);
    let mut all = 0_u128;
    for position in (0..128).step_by(bits as usize) {
        let float = FLOATS[random.usize(..FLOATS.len())] * if random.bool() { 1.0 } else { -1.0 };
        let lane = match parts(of).1 {
            _ if random.u8(..4) == 0 => random.u64(..),
            "float" => (float as f32).to_bits().into(),
            "double" => float.to_bits(),
            _ => [0_u64, 1 << (bits - 1), 1 << (bits / 2)][random.usize(..3)]
                .wrapping_add_signed(random.i64(-2..2)),
        };
        all |= u128::from(lane & u64::MAX >> (64 - bits)) << position;
    }
    [all as u64, (all >> 64) as u64]
}

/// Which NaN an operation gives is not defined.
fn without_payloads(of: &str, words: [u64; 2]) -> Vec<Option<u64>> {
    let halves = words.iter().flat_map(|&word| [word as u32, (word >> 32) as u32]);
    match parts(of).1 {
        "float" => halves.map(|it| (!f32::from_bits(it).is_nan()).then_some(it.into())).collect(),
        "double" => words.map(|it| (!f64::from_bits(it).is_nan()).then_some(it)).into(),
        _ => words.map(Some).into(),
    }
}

fn check(cases: &[Case]) {
    type Entry = extern "C" fn(*const u64, *const u64, *const u64, *mut u64);
    let mut ir =
        String::from(r#"attributes #0 = { "target-cpu"="x86-64" "target-features"="+sse2" }"#);
    cases.iter().enumerate().for_each(|(number, case)| case.write(number, &mut ir));
    let (jits, mut random) = (both_jits(&ir), Rng::with_seed(1));
    for (number, case) in cases.iter().enumerate() {
        // SAFETY: it has that type, and touches sixteen bytes at each address.
        let functions = jits
            .each_ref()
            .map(|jit| unsafe { jit.function::<Entry>(format!("f{number}")) }.unwrap());
        for _ in 0..300 {
            let [a, b, c] = [(); 3].map(|()| input(case.operands, &mut random));
            let [ours, llvms] = functions.each_ref().map(|function| {
                let mut out = [0; 2];
                function.call(a.as_ptr(), b.as_ptr(), c.as_ptr(), out.as_mut_ptr());
                without_payloads(&case.result, out)
            });
            assert_eq!(ours, llvms, "{} of {a:x?}, {b:x?}, {c:x?}", case.text);
        }
    }
}

const WIDTHS: [&str; 10] = ["i4", "i8", "i13", "i16", "i24", "i32", "i33", "i56", "i59", "i64"];

#[test]
fn integers() {
    check(&cases(&WIDTHS, INTEGER));
    check(&cases(&WIDTHS, SCALAR_INTEGER));
}

#[test]
fn vectors_of_integers() {
    check(&cases(&["<2 x i64>", "<4 x i32>", "<3 x i16>", "<4 x i8>"], INTEGER));
}

#[test]
fn wide_integers() {
    check(&cases(&["i128"], WIDE));
}

#[test]
fn atomics() {
    check(&cases(&["i8", "i16", "i32", "i64"], WHOLE_BYTES));
}

#[test]
fn floats() {
    check(&cases(&["float", "double", "<2 x double>", "<4 x float>"], FLOAT));
}

#[test]
fn conversions_and_rearrangements() {
    let each = |&(of, result, template)| cases(&[of], &[(result, template)]);
    check(&PARTICULAR.iter().flat_map(each).collect::<Vec<_>>());
}
