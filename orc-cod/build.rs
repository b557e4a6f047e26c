//! Hashes the source, for the keys of the code cache.

mod source_digest;

fn main() -> std::io::Result<()> {
    source_digest::export()
}
