//! A function for every compact unwind encoding that the assembler can make.

use std::fmt::Write;

use orc_tests::Fixture;

use crate::platform::{Platform, stdout};

crate::for_each_platform! {
    linking: records_agree_with_the_assemblers;
    running: the_systems_unwinder_walks_through;
}

/// Each function saves some registers, zeroes them and calls `probe`. `call_with_marks` calls one
/// with a mark in every register that may be saved, and notes where it will return to.
fn build(platform: Platform) -> Fixture {
    let (support, shapes, marked, modes): (_, _, Vec<_>, &[_]) = if platform.name == "arm64" {
        let marked = (19..29).chain(72..80).collect();
        (arm64_support(), arm64_shapes(), marked, &["02", "03", "04"])
    } else {
        let marked = X86_SAVED.map(|(_, number)| number).into();
        (x86_support(), x86_shapes(), marked, &["01", "02", "03", "04"])
    };
    let mut text =
        format!(".text\n.p2align 2\n.globl _call_with_marks, _shapes, _marked\n{support}");
    for (number, body) in shapes.iter().enumerate() {
        writeln!(text, "shape{number}:\n.cfi_startproc\n{body}\nret\n.cfi_endproc").unwrap();
    }
    text += ".data\n.p2align 3\n_shapes:\n";
    (0..shapes.len()).for_each(|number| writeln!(text, ".quad shape{number}").unwrap());
    text += ".quad 0\n_marked:\n";
    marked.iter().chain(&[0]).for_each(|number| writeln!(text, ".long {number}").unwrap());
    let fixture = platform.build(
        &format!("//- shapes.s\n{text}"),
        "$CC -c walk.c
         llvm-mc-22 -triple $ARCH-apple-macos13 -emit-dwarf-unwind=no-compact-unwind \
             -emit-compact-unwind-non-canonical -filetype obj shapes.s -o shapes.o",
    );
    let listing = stdout(&fixture, "llvm-objdump-22 --unwind-info shapes.o");
    for mode in modes {
        assert!(listing.contains(&format!("compact encoding:     0x{mode}")), "no mode {mode}");
    }
    let records = stdout(&fixture, "llvm-dwarfdump-22 --eh-frame shapes.o");
    assert!(records.matches(" FDE ").count() <= 2, "the shapes must have only compact entries");
    fixture
}

fn the_systems_unwinder_walks_through(platform: Platform) {
    platform.run(&build(platform), "walk.o shapes.o").prints("walked\n");
}

/// For ELF, the assembler turns the same directives into DWARF itself.
fn records_agree_with_the_assemblers(platform: Platform) {
    let fixture = build(platform);
    let sections =
        platform.link(fixture.read("shapes.o"), "call_with_marks", |_, _| Ok(())).unwrap();
    let (_, records) = sections.iter().find(|(name, _)| name == "__TEXT,__eh_frame").unwrap();
    fixture.write("records", records);
    fixture.write("ours.s", ".section .eh_frame, \"a\"\n.incbin \"records\"\n");
    let fixture = fixture.build(&platform.script(
        "for name in ours shapes; do clang-22 --target=$ARCH-linux-gnu -c $name.s -o $name.elf; done",
    ));
    let [ours, theirs] = ["ours", "shapes"].map(|name| {
        let dump = stdout(&fixture, &format!("llvm-dwarfdump-22 --eh-frame {name}.elf"));
        dump.split(" FDE ").skip(1).map(summary).collect::<Vec<_>>()
    });
    assert!(ours.len() > 1000 && ours.len() == theirs.len(), "{} records", ours.len());
    ours.iter().zip(&theirs).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
}

/// The length of a dumped record's function, and the rules that hold after its prologue.
fn summary(record: &str) -> (u64, String) {
    let range = record.split_once("pc=").unwrap().1.lines().next().unwrap();
    let (start, end) = range.split_once("...").unwrap();
    let [start, end] = [start, end].map(|text| u64::from_str_radix(text, 16).unwrap());
    let own = record.split(" CIE").next().unwrap();
    (end.wrapping_sub(start), own.rsplit_once(": CFA=").unwrap().1.lines().next().unwrap().into())
}

/// No compact encoding can say this, though it does nothing.
const FORCE_DWARF: &str = ".cfi_escape 0";

/// With DWARF's numbers.
const X86_SAVED: [(&str, u32); 6] =
    [("rbx", 3), ("r12", 12), ("r13", 13), ("r14", 14), ("r15", 15), ("rbp", 6)];

fn x86_support() -> String {
    let all = X86_SAVED.map(|(name, _)| name);
    let marks =
        X86_SAVED.map(|(name, number)| format!("mov ${}, %{name}\n", 1000 + number)).concat();
    let call = format!(
        "{marks}mov %rsp, (%rsi)\nlea 1f(%rip), %rax\nmov %rax, 8(%rsi)\ncall *%rdi\n1: {FORCE_DWARF}"
    );
    format!(
        "_call_with_marks:\n.cfi_startproc\n{}\nret\n.cfi_endproc\n",
        x86_body(&all, false, 0, &call)
    )
}

fn x86_shapes() -> Vec<String> {
    let all = X86_SAVED.map(|(name, _)| name);
    let mut orders = vec![vec![]];
    let mut next = 0;
    while let Some(order) = orders.get(next).cloned() {
        let unused = all.iter().filter(|name| !order.contains(*name));
        orders.extend(unused.map(|name| [&order[..], &[*name]].concat()));
        next += 1;
    }
    let shape = |saved: &[&str], framed, locals| {
        let zeroing: String = saved.iter().map(|name| format!("xor %{name}, %{name}\n")).collect();
        x86_body(saved, framed, locals, &format!("{zeroing}call _probe"))
    };
    let frameless = orders.iter().map(|order| shape(order, false, 32));
    let framed = orders.iter().filter(|it| !it.contains(&"rbp")).map(|it| shape(it, true, 32));
    let large = (0..=6).map(|count| shape(&all[..count], false, 5008));
    frameless.chain(framed).chain(large).collect()
}

fn x86_body(saved: &[&str], framed: bool, locals: usize, middle: &str) -> String {
    let mut text = String::new();
    let mut depth = 8;
    if framed {
        text += "push %rbp\n.cfi_def_cfa_offset 16\n.cfi_offset %rbp, -16\n";
        text += "mov %rsp, %rbp\n.cfi_def_cfa_register %rbp\n";
        depth += 8;
    }
    let note =
        |depth| if framed { String::new() } else { format!(".cfi_def_cfa_offset {depth}\n") };
    let mut rules = Vec::new();
    for name in saved {
        depth += 8;
        text += &format!("push %{name}\n{}", note(depth));
        rules.insert(0, format!(".cfi_offset %{name}, -{depth}\n"));
    }
    let locals = locals + depth % 16;
    text += &format!("sub ${locals}, %rsp\n{}{}{middle}\n", note(depth + locals), rules.concat());
    text += &format!("add ${locals}, %rsp\n");
    let pushed = framed.then_some(&"rbp").into_iter().chain(saved);
    pushed.rev().fold(text, |text, name| text + &format!("pop %{name}\n"))
}

/// The first of each pair, by DWARF's numbers.
const ARM64_PAIRS: [usize; 9] = [19, 21, 23, 25, 27, 72, 74, 76, 78];

fn arm64_name(number: usize) -> String {
    if number < 64 { format!("x{number}") } else { format!("d{}", number - 64) }
}

fn arm64_set(pairs: &[usize], value: impl Fn(usize) -> usize) -> String {
    let set = |number| {
        let copy = if number < 64 { "mov" } else { "fmov" };
        format!("mov x9, #{}\n{copy} {}, x9\n", value(number), arm64_name(number))
    };
    pairs.iter().flat_map(|&first| [set(first), set(first + 1)]).collect()
}

/// A frameless function has its return address in x30, so it calls through `relay`, which takes its
/// own in x9.
fn arm64_support() -> String {
    let marks = arm64_set(&ARM64_PAIRS, |number| 1000 + number);
    let call =
        format!("{marks}mov x9, sp\nadr x10, 1f\nstp x9, x10, [x1]\nblr x0\n1: {FORCE_DWARF}");
    format!(
        "_call_with_marks:\n.cfi_startproc\n{}\nret\n.cfi_endproc
         relay:
         .cfi_startproc
         .cfi_return_column x9
         stp x9, x30, [sp, #-16]!
         .cfi_def_cfa_offset 16
         .cfi_offset x9, -16
         .cfi_offset x30, -8
         {FORCE_DWARF}
         bl _probe
         ldp x9, x30, [sp], #16
         ret x9
         .cfi_endproc\n",
        arm64_body(&ARM64_PAIRS, true, 0, &call)
    )
}

fn arm64_shapes() -> Vec<String> {
    let shapes = (0..1 << ARM64_PAIRS.len()).flat_map(|chosen: usize| {
        let numbered = ARM64_PAIRS.into_iter().enumerate();
        let pairs: Vec<_> =
            numbered.filter(|(bit, _)| chosen >> bit & 1 != 0).map(|it| it.1).collect();
        let zeroing = arm64_set(&pairs, |_| 0);
        let locals = 16 * (chosen % 200);
        [
            arm64_body(&pairs, true, locals, &format!("{zeroing}bl _probe")),
            arm64_body(&pairs, false, locals, &format!("{zeroing}adr x9, 1f\nb relay\n1:")),
        ]
    });
    shapes.collect()
}

fn arm64_body(pairs: &[usize], framed: bool, locals: usize, middle: &str) -> String {
    let record = framed.then_some([30, 29]);
    let pairs: Vec<_> = record.into_iter().chain(pairs.iter().map(|&it| [it, it + 1])).collect();
    let (mut pushes, mut rules, mut pops) = (String::new(), String::new(), String::new());
    for (depth, &[high, low]) in (16..).step_by(16).zip(&pairs) {
        let names = format!("{}, {}", arm64_name(low), arm64_name(high));
        pushes += &format!("stp {names}, [sp, #-16]!\n");
        pushes += if low == 29 { "mov x29, sp\n" } else { "" };
        rules += &format!(".cfi_offset {high}, -{}\n.cfi_offset {low}, -{depth}\n", depth - 8);
        pops = format!("ldp {names}, [sp], #16\n{pops}");
    }
    let base = match framed {
        true => ".cfi_def_cfa w29, 16".into(),
        false => format!(".cfi_def_cfa_offset {}", 16 * pairs.len() + locals),
    };
    format!("{pushes}sub sp, sp, #{locals}\n{base}\n{rules}{middle}\nadd sp, sp, #{locals}\n{pops}")
}
