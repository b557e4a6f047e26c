//! A copy of bitcode without its large byte arrays.
//!
//! LLVM's reader widens each byte of a constant to eight before it narrows it again, which for an
//! embedded file is most of the time and memory of a whole run. So it is given a copy with poison
//! in their place, and the arrays are put into the module that it makes.
//!
//! ```text
//! original  … │ constants: a, ARRAY·························, b │ metadata, functions …
//! copy      … │ constants: a, poison, b │ a block to be skipped │ metadata, functions …
//! ```
//!
//! Bitcode has offsets into itself, so whatever follows the constants stays where it was. The pages
//! of the skipped block are never touched.

use std::io::Cursor;
use std::ops::Range;

use bitstream_io::{BitWrite, BitWriter, LittleEndian};
use memmap2::MmapMut;
use orc_core::process::prefer_huge_pages;

use super::stream::{END_BLOCK, ENTER_BLOCK, Stream, UNABBREVIATED, WORD, bitcode_proper};
use super::survey::{Large, Survey};

const POISON: u8 = 26;
/// LLVM has no block of this number, and skips those that it does not know.
const UNKNOWN_BLOCK: u8 = 127;
const WORD_BYTES: usize = WORD as usize / 8;

type Writer<'a> = BitWriter<Cursor<&'a mut [u8]>, LittleEndian>;

/// The arrays that a copy lacks. No two have the same length.
pub(super) struct Arrays<'a> {
    bitcode: &'a [u8],
    records: Vec<Large>,
}

impl Arrays<'_> {
    /// Decodes one at a time. `None` stands for one that is damaged, or that there is no memory for.
    pub(super) fn decode(&self) -> impl Iterator<Item = Option<MmapMut>> {
        self.records.iter().map(|array| {
            let mut bytes = MmapMut::map_anon(array.length as usize).ok()?;
            prefer_huge_pages(&mut bytes);
            Stream::new(self.bitcode).read_bytes(array.elements, &mut bytes)?;
            Some(bytes)
        })
    }
}

/// The copy of `file` and what it lacks, unless the file is better left as it is.
pub(super) fn hollow_out(file: &[u8]) -> Option<(MmapMut, Arrays<'_>)> {
    let proper = bitcode_proper(file)?;
    let bitcode = file.get(proper.clone())?;
    let survey = Survey::of(bitcode)?;
    let [start, end] =
        [survey.constants.start, survey.constants.end].map(|bit| proper.start + bit as usize / 8);
    let mut copy = MmapMut::map_anon(file.len()).ok()?;
    copy[..start].copy_from_slice(&file[..start]);
    copy[end..].copy_from_slice(&file[end..]);

    let kept = write_constants(&mut copy[start..end], bitcode, &survey)?;
    set_length(&mut copy, start..start + kept)?;
    let header = write_unknown_block(&mut copy[start + kept..end], survey.module_width)?;
    set_length(&mut copy, start + kept + header + WORD_BYTES..end)?;
    Some((copy, Arrays { bitcode, records: survey.arrays }))
}

/// Writes the contents of the block of constants, and returns how many bytes they take.
fn write_constants(place: &mut [u8], bitcode: &[u8], survey: &Survey) -> Option<usize> {
    let (mut from, mut to) = (Stream::new(bitcode), Writer::new(Cursor::new(place)));
    let (width, mut position) = (survey.constants.width, survey.constants.start);
    for array in &survey.arrays {
        copy_bits(&mut from, position..array.start, &mut to)?;
        to.write_var(width, UNABBREVIATED).ok()?;
        to.write::<6, u8>(POISON).ok()?;
        // It has no operands.
        to.write::<6, u8>(0).ok()?;
        position = array.end;
    }
    copy_bits(&mut from, position..survey.last_record_end, &mut to)?;
    to.write_var(width, END_BLOCK).ok()?;
    finish(to)
}

/// Writes the header of a block up to its length, and returns how many bytes that takes.
fn write_unknown_block(place: &mut [u8], outer_width: u32) -> Option<usize> {
    let mut to = Writer::new(Cursor::new(place));
    to.write_var(outer_width, ENTER_BLOCK).ok()?;
    to.write::<8, u8>(UNKNOWN_BLOCK).ok()?;
    // The width of its entries, which nothing reads.
    to.write::<4, u8>(2).ok()?;
    finish(to)
}

fn copy_bits(from: &mut Stream<'_>, bits: Range<u64>, to: &mut Writer<'_>) -> Option<()> {
    from.seek(bits.start)?;
    bits.clone().step_by(u64::BITS as usize).try_for_each(|position| {
        let width = (bits.end - position).min(u64::BITS.into()) as u32;
        to.write_var(width, from.fixed(width)?).ok()
    })
}

/// How many bytes have been written, in whole words.
fn finish(mut writer: Writer<'_>) -> Option<usize> {
    writer.byte_align().ok()?;
    Some((writer.into_writer().position() as usize).next_multiple_of(WORD_BYTES))
}

/// Completes the header of the block that has these `contents`.
fn set_length(file: &mut [u8], contents: Range<usize>) -> Option<()> {
    let words = u32::try_from(contents.len() / WORD_BYTES).ok()?;
    *file.get_mut(..contents.start)?.last_chunk_mut()? = words.to_le_bytes();
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Module;

    /// LLVM's own reader can crash on such input, so no test through a module could show this.
    #[test]
    fn damage_causes_no_panic_and_no_array_much_larger_than_the_file() {
        let array = |fill: &str, n: usize| format!("[{n} x i8] c\"{}\\00\"", fill.repeat(n - 1));
        let (bytes, text) = (array("\\00", 65_000).replacen("\\00", "a", 1), array("\\FF", 4096));
        let ir = format!(
            "target triple = \"arm64-apple-macosx\"
             @a = global {{ ptr, [65000 x i8] }} {{ ptr @f, {bytes} }}
             @b = global {text}
             define i32 @f() {{ ret i32 1 }}"
        );
        let sound = Module::parse(ir).unwrap().to_bitcode().unwrap();
        assert_eq!(hollow_out(&sound).unwrap().1.records.len(), 2);

        let (mut random, mut accepted) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..300 {
            let mut file = sound.to_vec();
            for _ in 0..random.usize(1..4) {
                // Nearly all of the structure is at the two ends.
                let depth = random.usize(..1000);
                let at = if random.u8(..4) == 0 { file.len() - 1 - depth } else { depth };
                file[at] ^= if random.bool() { 1 << random.u8(..8) } else { random.u8(..) };
            }
            if let Some((copy, arrays)) = hollow_out(&file) {
                let decoded: usize = arrays.decode().flatten().map(|array| array.len()).sum();
                assert!(copy.len() == file.len() && decoded <= 8 * file.len());
                accepted += 1;
            }
        }
        assert!((30..270).contains(&accepted), "{accepted}");
    }
}
