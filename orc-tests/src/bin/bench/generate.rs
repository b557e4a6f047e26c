//! Programs of extreme shapes, as IR text. Each prints a number that depends on all of it.

/// Calls `@work`, which the text before it defines.
const MAIN: &str = r#"
@format = private constant [5 x i8] c"%lx\0A\00"
declare i32 @printf(ptr, ...)

define i32 @main(i32 %argc, ptr %argv) {
  %seed = zext i32 %argc to i64
  %result = call i64 @work(i64 %seed)
  call i32 (ptr, ...) @printf(ptr @format, i64 %result)
  ret i32 0
}
"#;

fn each(count: u32, separator: &str, item: impl Fn(u32) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(separator)
}

/// Defines `@work` as a loop of `count` turns. `step` makes `%next` of `%value` and `%index`.
fn folding(count: u32, step: &str) -> String {
    format!(
        "define i64 @work(i64 %seed) {{
         start:
           br label %turn
         turn:
           %index = phi i64 [0, %start], [%later, %turn]
           %value = phi i64 [%seed, %start], [%next, %turn]
           {step}
           %later = add i64 %index, 1
           %more = icmp ult i64 %later, {count}
           br i1 %more, label %turn, label %end
         end:
           ret i64 %next
         }}{MAIN}"
    )
}

/// One small function.
pub(crate) fn tiny_module() -> String {
    format!("define i64 @work(i64 %seed) {{ %y = mul i64 %seed, 42  ret i64 %y }}{MAIN}")
}

/// One function of so many instructions, as a query compiler might make of a long list of rules.
pub(crate) fn huge_function(instructions: u32) -> String {
    let rules = instructions / 10;
    let body = each(rules, "\n", |n| {
        let (next, slot, factor) = (n + 1, n * 7 % 256, n * 2 + 3);
        let start = if n == 0 {
            "add i64 %seed, 1".into()
        } else {
            format!("phi i64 [%mixed{0}, %rule{0}], [%scaled{0}, %match{0}]", n - 1)
        };
        format!(
            "rule{n}:
               %value{n} = {start}
               %old{n} = load i64, ptr getelementptr (i64, ptr @slots, i64 {slot})
               %mixed{n} = add i64 %value{n}, %old{n}
               %low{n} = and i64 %mixed{n}, 48
               %matches{n} = icmp eq i64 %low{n}, 0
               br i1 %matches{n}, label %match{n}, label %rule{next}
             match{n}:
               %flipped{n} = xor i64 %mixed{n}, {n}
               %scaled{n} = mul i64 %flipped{n}, {factor}
               store i64 %scaled{n}, ptr getelementptr (i64, ptr @slots, i64 {})
               br label %rule{next}",
            n * 11 % 256
        )
    });
    format!(
        "@slots = global [256 x i64] zeroinitializer
         define i64 @work(i64 %seed) {{\n{body}\nrule{rules}:\n ret i64 %mixed{} }}{MAIN}",
        rules - 1
    )
}

/// So many functions of three instructions, each called once through a table.
pub(crate) fn tiny_functions(count: u32) -> String {
    let functions = each(count, "\n", |n| {
        format!(
            "define i64 @f{n}(i64 %x) {{ %y = mul i64 %x, 3  %z = add i64 %y, {n}  ret i64 %z }}"
        )
    });
    let table = each(count, ", ", |n| format!("ptr @f{n}"));
    let work = folding(
        count,
        "%slot = getelementptr ptr, ptr @table, i64 %index
         %function = load ptr, ptr %slot
         %next = call i64 %function(i64 %value)",
    );
    format!("{functions}\n@table = constant [{count} x ptr] [{table}]\n{work}")
}

/// So many megabytes of constants, four times as many of zeros, and a pointer into each kilobyte.
pub(crate) fn large_data(megabytes: u32) -> String {
    let (bytes, pointers) = (megabytes * 1_000_000, megabytes * 1000);
    let mut random = fastrand::Rng::with_seed(1);
    let text: String = (0..bytes).map(|_| random.alphanumeric()).collect();
    let table =
        each(pointers, ", ", |n| format!("ptr getelementptr (i8, ptr @text, i64 {})", n * 1000));
    let work = folding(
        pointers,
        "%slot = getelementptr ptr, ptr @table, i64 %index
         %place = load ptr, ptr %slot
         %word = load i64, ptr %place, align 1
         %next = add i64 %value, %word
         %sum = getelementptr i64, ptr @sums, i64 %index
         store i64 %next, ptr %sum",
    );
    format!(
        "@text = constant [{bytes} x i8] c\"{text}\"
         @table = constant [{pointers} x ptr] [{table}]
         @sums = global [{} x i64] zeroinitializer\n{work}",
        bytes / 2
    )
}
