//! What rustc makes for Darwin. Its standard libraries for that come with the cross toolchain.

use crate::platform::{ARM64, X86_64};

const SOURCES: &str = r#"//- bare.rs
    #![no_std]
    use core::fmt::{Debug, Write};

    unsafe extern "C" {
        safe fn putchar(byte: i32) -> i32;
        safe fn abort() -> !;
    }

    struct Out;
    impl Write for Out {
        fn write_str(&mut self, text: &str) -> core::fmt::Result {
            Ok(text.bytes().for_each(|byte| _ = putchar(byte.into())))
        }
    }

    static THINGS: [&(dyn Debug + Sync); 3] = [&Some('é'), &1.25e-9, &u128::MAX];

    #[unsafe(no_mangle)]
    extern "C" fn main() -> i32 {
        writeln!(Out, "{THINGS:?}").is_err().into()
    }

    #[panic_handler]
    fn panic(_: &core::panic::PanicInfo) -> ! {
        abort()
    }
    //- hosted.rs
    thread_local!(static NAME: String = "name".into());

    #[unsafe(no_mangle)]
    extern "C" fn main() -> i32 {
        let thread = std::thread::spawn(|| NAME.with(|name| panic!("{name}")));
        thread.join().is_ok().into()
    }"#;

#[test]
#[ignore = "run by `cargo xtask cross`"]
fn core_runs_and_std_links() {
    for (platform, processor) in [(X86_64, "x86_64"), (ARM64, "aarch64")] {
        let rustc = format!(
            "\"$ORC_CROSS_RUSTC\" --edition 2024 --target {processor}-apple-darwin --crate-type staticlib"
        );
        let script = format!("{rustc} -C panic=abort bare.rs; {rustc} hosted.rs");
        let fixture = platform.build(SOURCES, &script);
        (platform.run(&fixture, "libbare.a"))
            .prints("[Some('é'), 1.25e-9, 340282366920938463463374607431768211455]\n");
        // The rest of the library needs macOS to run.
        fixture.orc("link libhosted.a").prints("");
    }
}
