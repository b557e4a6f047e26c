//! The pages of the manual, so that the Rust in them is compiled and run.

macro_rules! pages {
    ($($(#[$condition:meta])? $name:ident: $file:literal,)*) => {
        $(
            $(#[$condition])?
            #[doc = include_str!(concat!("../docs/", $file))]
            mod $name {}
        )*

        #[test]
        fn every_page_with_rust_is_listed() {
            for page in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs")).unwrap() {
                let page = page.unwrap();
                let text = std::fs::read_to_string(page.path()).unwrap();
                let (name, is_listed) = (page.file_name(), [$($file),*].iter().any(|file| page.file_name() == *file));
                assert!(is_listed || !text.contains("```rust"), "{name:?} is not listed");
                assert!(!text.contains("```rust,ignore"), "{name:?} has Rust that is not compiled");
            }
        }
    };
}

pages! {
    cache: "cache.md",
    embedding: "embedding.md",
    engine: "engine.md",
    executor: "executor.md",
    guide: "guide.md",
    layers: "layers.md",
    #[cfg(feature = "inkwell")]
    migrating: "migrating.md",
    modes: "modes.md",
    specializing: "specializing.md",
    stubs: "stubs.md",
    tools: "tools.md",
}
