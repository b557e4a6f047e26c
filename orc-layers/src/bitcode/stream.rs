//! Reading LLVM's bitstream, the nested blocks of records that bitcode is written in.
//!
//! Positions count bits. Every function gives `None` for what is damaged, and for what no writer
//! puts in the blocks that we enter, such as a blob.

use std::io::{Cursor, SeekFrom};
use std::iter;
use std::ops::Range;

use bitstream_io::{BitRead, BitReader, LittleEndian};
use smallvec::SmallVec;

/// Starts a header that Apple's targets put before the bitcode proper.
pub(super) const WRAPPER_MAGIC: &[u8] = b"\xde\xc0\x17\x0b";

/// The contents of a block start and end at a multiple of this.
pub(super) const WORD: u64 = 32;

// What an entry of a block starts with. Higher numbers are those of its abbreviations.
pub(super) const END_BLOCK: u64 = 0;
pub(super) const ENTER_BLOCK: u64 = 1;
const DEFINE_ABBREVIATION: u64 = 2;
pub(super) const UNABBREVIATED: u64 = 3;

/// Far above real use. A literal takes no bits, so without a limit a record could take any time.
const MAX_FIELDS: u64 = 64;
const MAX_ABBREVIATIONS: usize = 256;

const CHAR6: &[u8; 64] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._";

/// All of `file`, or the part that its wrapper points to.
pub(super) fn bitcode_proper(file: &[u8]) -> Option<Range<usize>> {
    if !file.starts_with(WRAPPER_MAGIC) {
        return Some(0..file.len());
    }
    let [_magic, _version, offset, size, ..] = *file.as_chunks().0 else { return None };
    let [offset, size] = [offset, size].map(|word| u32::from_le_bytes(word) as usize);
    Some(offset..offset.checked_add(size)?)
}

/// How a number is written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Field {
    Literal(u64),
    Fixed(u32),
    /// In chunks of this width, each of which says whether another follows.
    Variable(u32),
    Char6,
}

/// How a record is written: its code and first operands, and perhaps an array of more.
#[derive(Clone)]
pub(super) struct Abbreviation {
    fields: SmallVec<[Field; 4]>,
    element: Option<Field>,
}

/// A block, and the abbreviations that it has so far.
pub(super) struct Block {
    pub(super) id: u64,
    /// How many bits say what kind each entry is.
    pub(super) width: u32,
    /// The word before this has the length.
    pub(super) start: u64,
    pub(super) end: u64,
    abbreviations: Vec<Abbreviation>,
}

impl Block {
    /// In bytes.
    pub(super) fn size(&self) -> usize {
        (self.end - self.start) as usize / 8
    }

    pub(super) fn define(&mut self, abbreviation: Abbreviation) -> Option<()> {
        (self.abbreviations.len() < MAX_ABBREVIATIONS)
            .then(|| self.abbreviations.push(abbreviation))
    }
}

pub(super) enum Entry {
    End,
    /// The stream is at its first entry.
    Block(Block),
    Abbreviation(Abbreviation),
    Record(Record),
}

pub(super) struct Record {
    pub(super) code: u64,
    pub(super) start: u64,
    pub(super) end: u64,
    first: SmallVec<[u64; 8]>,
    rest: Array,
}

impl Record {
    /// Its operands, unless some of them are outside the array.
    pub(super) fn as_array(&self) -> Option<Array> {
        self.first.is_empty().then_some(self.rest)
    }
}

/// Numbers that have been passed over, and are known to lie within the stream.
#[derive(Clone, Copy)]
pub(super) struct Array {
    start: u64,
    pub(super) length: u64,
    element: Field,
}

#[derive(Clone)]
pub(super) struct Stream<'a> {
    bits: BitReader<Cursor<&'a [u8]>, LittleEndian>,
    end: u64,
}

impl<'a> Stream<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { bits: BitReader::new(Cursor::new(bytes)), end: bytes.len() as u64 * 8 }
    }

    /// What holds the outermost blocks, which follow a word of magic.
    pub(super) fn outermost(&mut self) -> Option<Block> {
        self.seek(WORD)?;
        Some(Block { id: u64::MAX, width: 2, start: WORD, end: self.end, abbreviations: vec![] })
    }

    pub(super) fn seek(&mut self, position: u64) -> Option<()> {
        (position <= self.end).then_some(())?;
        self.bits.seek_bits(SeekFrom::Start(position)).ok().map(drop)
    }

    fn position(&mut self) -> Option<u64> {
        self.bits.position_in_bits().ok()
    }

    pub(super) fn fixed(&mut self, width: u32) -> Option<u64> {
        self.bits.read_var(width).ok()
    }

    fn variable(&mut self, width: u32) -> Option<u64> {
        let (mut value, more) = (0, 1 << (width - 1));
        for shift in (0..u64::BITS).step_by(width as usize - 1) {
            let chunk = self.fixed(width)?;
            value |= (chunk & !more) << shift;
            if chunk & more == 0 {
                return Some(value);
            }
        }
        None
    }

    /// Passes over `count` such numbers, by counting the chunks that end one.
    fn skip_variable(&mut self, width: u32, mut count: u64) -> Option<()> {
        let most = u64::BITS / width;
        let marks = (1..=most).fold(0, |marks, chunk| marks | 1u64 << (chunk * width - 1));
        while count > 0 {
            let chunks = count.min(most.into()) as u32;
            count -= u64::from(chunks - (self.fixed(chunks * width)? & marks).count_ones());
        }
        Some(())
    }

    fn field(&mut self, field: Field) -> Option<u64> {
        match field {
            Field::Literal(value) => Some(value),
            Field::Fixed(width) => self.fixed(width),
            Field::Variable(width) => self.variable(width),
            Field::Char6 => Some(CHAR6[self.fixed(6)? as usize].into()),
        }
    }

    fn align(&mut self) -> Option<u64> {
        let position = self.position()?.next_multiple_of(WORD);
        self.seek(position).map(|()| position)
    }

    /// The next entry of `block`, which the stream is in.
    pub(super) fn entry(&mut self, block: &Block) -> Option<Entry> {
        let start = self.position()?;
        let record = match self.fixed(block.width)? {
            END_BLOCK => return (self.align()? == block.end).then_some(Entry::End),
            ENTER_BLOCK => return self.block().map(Entry::Block),
            DEFINE_ABBREVIATION => return self.abbreviation().map(Entry::Abbreviation),
            UNABBREVIATED => self.record(start, &[Field::Variable(6)], Some(Field::Variable(6))),
            number => {
                let abbreviation =
                    block.abbreviations.get((number - UNABBREVIATED - 1) as usize)?;
                self.record(start, &abbreviation.fields, abbreviation.element)
            }
        };
        record.map(Entry::Record)
    }

    /// Gives `visit` the rest of the records of `block`, which must have no blocks in it.
    pub(super) fn each_record(
        &mut self,
        block: &mut Block,
        mut visit: impl FnMut(&Self, Record) -> Option<()>,
    ) -> Option<()> {
        loop {
            match self.entry(block)? {
                Entry::End => return Some(()),
                Entry::Block(_) => return None,
                Entry::Abbreviation(abbreviation) => block.define(abbreviation)?,
                Entry::Record(record) => visit(self, record)?,
            }
        }
    }

    fn block(&mut self) -> Option<Block> {
        let id = self.variable(8)?;
        let width = self.variable(4).filter(|width| (2..=WORD).contains(width))? as u32;
        let start = self.align()? + WORD;
        let end = start + self.fixed(WORD as u32)? * WORD;
        (end <= self.end).then_some(Block { id, width, start, end, abbreviations: Vec::new() })
    }

    fn abbreviation(&mut self) -> Option<Abbreviation> {
        let count = self.variable(5).filter(|count| (1..=MAX_FIELDS).contains(count))?;
        let (mut fields, mut is_array) = (SmallVec::new(), false);
        for index in 0..count {
            if self.fixed(1)? == 1 {
                fields.push(Field::Literal(self.variable(8)?));
                continue;
            }
            let encoding = self.fixed(3)?;
            let width = if matches!(encoding, 1 | 2) { self.variable(5)? } else { 0 };
            match (encoding, width) {
                (1 | 2, 0) => fields.push(Field::Literal(0)),
                (1, 1..=WORD) => fields.push(Field::Fixed(width as u32)),
                (2, 2..=WORD) => fields.push(Field::Variable(width as u32)),
                // The last field is then that of the array's elements.
                (3, _) if index + 2 == count => is_array = true,
                (4, _) => fields.push(Field::Char6),
                _ => return None,
            }
        }
        let element = if is_array { fields.pop() } else { None };
        Some(Abbreviation { fields, element })
    }

    fn record(&mut self, start: u64, fields: &[Field], element: Option<Field>) -> Option<Record> {
        let (&code, fields) = fields.split_first()?;
        let code = self.field(code)?;
        let mut first = SmallVec::new();
        for &field in fields {
            first.push(self.field(field)?);
        }
        let length = if element.is_some() { self.variable(6)? } else { 0 };
        let element = element.unwrap_or(Field::Fixed(8));
        let rest = Array { start: self.position()?, length, element };
        let after = |width: u32| rest.start.checked_add(length.checked_mul(width.into())?);
        match element {
            Field::Literal(_) => None,
            Field::Fixed(width) => self.seek(after(width)?),
            Field::Char6 => self.seek(after(6)?),
            Field::Variable(width) => self.skip_variable(width, length),
        }?;
        Some(Record { code, start, end: self.position()?, first, rest })
    }

    fn elements(&self, array: Array) -> impl Iterator<Item = u64> {
        let mut stream = self.clone();
        let length = stream.seek(array.start).map_or(0, |()| array.length as usize);
        iter::from_fn(move || stream.field(array.element)).take(length)
    }

    pub(super) fn operands(&self, record: &Record) -> impl Iterator<Item = u64> {
        record.first.iter().copied().chain(self.elements(record.rest))
    }

    /// Fills the start of `bytes` with the elements, if they are written as LLVM writes a string.
    pub(super) fn read_bytes(&mut self, array: Array, bytes: &mut [u8]) -> Option<()> {
        let bytes = bytes.get_mut(..array.length as usize)?;
        self.seek(array.start)?;
        match array.element {
            Field::Fixed(8) => self.bits.read_bytes(bytes).ok(),
            Field::Fixed(7) => self.unpack::<7>(bytes, |it| it),
            Field::Char6 => self.unpack::<6>(bytes, |it| CHAR6[usize::from(it)]),
            Field::Variable(6) => self.unpack_variable(bytes),
            _ => None,
        }
    }

    /// The same as [`variable`](Self::variable) for each byte, but with ten chunks to a read.
    fn unpack_variable(&mut self, bytes: &mut [u8]) -> Option<()> {
        let (mut filled, mut value, mut shift) = (0, 0, 0);
        while filled < bytes.len() {
            let chunks = (bytes.len() - filled).min(10) as u32;
            let bits = self.fixed(chunks * 6)?;
            for chunk in (0..chunks).map(|index| bits >> (index * 6)) {
                value |= (chunk & 0x1f).checked_shl(shift)?;
                bytes[filled] = value as u8;
                let is_last = chunk & 0x20 == 0;
                filled += usize::from(is_last);
                (value, shift) = if is_last { (0, 0) } else { (value, shift + 5) };
            }
        }
        Some(())
    }

    /// Reads eight narrow characters at a time, which is several times as fast as one.
    fn unpack<const WIDTH: u32>(
        &mut self,
        bytes: &mut [u8],
        decode: impl Fn(u8) -> u8,
    ) -> Option<()> {
        for group in bytes.chunks_mut(8) {
            let bits = self.fixed(WIDTH * group.len() as u32)?;
            for (byte, index) in group.iter_mut().zip(0..) {
                *byte = decode((bits >> (index * WIDTH)) as u8 & ((1 << WIDTH) - 1));
            }
        }
        Some(())
    }
}
