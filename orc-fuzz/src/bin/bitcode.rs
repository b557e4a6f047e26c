//! What we read of bitcode ourselves. LLVM's reader is not run, since damage can crash it.

#![no_main]

#[path = "../../../orc-layers/src/bitcode/bodies.rs"]
mod bodies;
#[path = "../../../orc-layers/src/bitcode/hollow.rs"]
mod hollow;
#[path = "../../../orc-layers/src/bitcode/stream.rs"]
mod stream;
#[path = "../../../orc-layers/src/bitcode/survey.rs"]
mod survey;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let sizes = bodies::body_sizes(file);
    assert!(sizes.iter().flatten().sum::<usize>() <= file.len());
    if let Some((copy, arrays)) = hollow::hollow_out(file) {
        assert_eq!((copy.len(), bodies::body_sizes(&copy)), (file.len(), sizes));
        let decoded: usize = arrays.decode().flatten().map(|array| array.len()).sum();
        assert!(decoded <= 8 * file.len());
    }
});
