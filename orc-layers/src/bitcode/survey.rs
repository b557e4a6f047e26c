//! Finding the large byte arrays among a module's constants, for which poison can stand in.
//!
//! A context has one poison of each type. So that it can mean nothing else, only one array of each
//! length is taken, and none from a module that has such poison of its own.

use foldhash::HashSet;

use super::stream::{Abbreviation, Array, Block, Entry, Stream};

/// LLVM reads a shorter array about as fast as we would.
const LARGE: u64 = 4 << 10;

mod block {
    pub(super) const INFO: u64 = 0;
    pub(super) const MODULE: u64 = 8;
    pub(super) const CONSTANTS: u64 = 11;
    pub(super) const TYPES: u64 = 17;
}

mod info {
    pub(super) const SET_BLOCK: u64 = 1;
}

mod types {
    pub(super) const COUNT: u64 = 1;
    pub(super) const INTEGER: u64 = 7;
    pub(super) const ARRAY: u64 = 11;
    pub(super) const LITERAL_STRUCTURE: u64 = 18;
    pub(super) const NAME: u64 = 19;
    pub(super) const NAMED_STRUCTURE: u64 = 20;
}

mod constant {
    pub(super) const SET_TYPE: u64 = 1;
    pub(super) const NULL: u64 = 2;
    pub(super) const UNDEF: u64 = 3;
    pub(super) const AGGREGATE: u64 = 7;
    pub(super) const STRING: u64 = 8;
    pub(super) const C_STRING: u64 = 9;
    pub(super) const BLOCK_ADDRESS: u64 = 21;
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Type {
    Byte,
    /// An array of that many bytes.
    Large(u64),
    /// An array or structure with one of those in it, at any depth.
    Holder,
    Other,
}

/// The record of a large byte array.
pub(super) struct Large {
    pub(super) start: u64,
    pub(super) end: u64,
    pub(super) elements: Array,
    /// In bytes. A C string has a zero after its elements.
    pub(super) length: u64,
}

pub(super) struct Survey {
    /// How many bits say what kind each entry of the module's block is.
    pub(super) module_width: u32,
    pub(super) constants: Block,
    /// In order.
    pub(super) arrays: Vec<Large>,
    /// Where the last record of the constants ends.
    pub(super) last_record_end: u64,
}

impl Survey {
    /// `None` if `bitcode`, which has no wrapper, is better left to LLVM.
    pub(super) fn of(bitcode: &[u8]) -> Option<Self> {
        // Each reader will keep a copy of all but the arrays.
        let is_worthwhile = |bytes: u64| bytes >= bitcode.len() as u64 / 4;
        let mut stream = Stream::new(bitcode);
        let mut module = enter_module(&mut stream)?;
        let (mut shared, mut types, mut found) = (Vec::new(), None, None);
        loop {
            let mut inner = match stream.entry(&module)? {
                Entry::End => return found,
                Entry::Block(inner) => inner,
                Entry::Abbreviation(abbreviation) => {
                    module.define(abbreviation)?;
                    continue;
                }
                Entry::Record(_) => continue,
            };
            match inner.id {
                block::INFO => shared = shared_abbreviations(&mut stream, &inner)?,
                block::TYPES if types.is_none() => {
                    let table = types.insert(read_types(&mut stream, &mut inner)?);
                    let lengths = table.iter().filter_map(|it| it.large_length());
                    // A byte takes six bits or more, so a longer array can only be zeros.
                    let lengths = lengths.filter(|&it| it <= bitcode.len() as u64 * 8 / 6);
                    is_worthwhile(lengths.fold(0, u64::saturating_add)).then_some(())?;
                }
                block::CONSTANTS if found.is_none() => {
                    is_worthwhile(inner.size() as u64).then_some(())?;
                    shared.drain(..).try_for_each(|it| inner.define(it))?;
                    let (arrays, last_record_end) =
                        find_arrays(&mut stream, &mut inner, types.as_ref()?)?;
                    is_worthwhile(arrays.iter().map(|it| it.length).sum()).then_some(())?;
                    let module_width = module.width;
                    found = Some(Self { module_width, constants: inner, arrays, last_record_end });
                }
                block::TYPES | block::CONSTANTS => return None,
                _ => stream.seek(inner.end)?,
            }
        }
    }
}

impl Type {
    fn large_length(self) -> Option<u64> {
        if let Self::Large(length) = self { Some(length) } else { None }
    }

    fn has_large(self) -> bool {
        matches!(self, Self::Large(_) | Self::Holder)
    }
}

pub(super) fn enter_module(stream: &mut Stream<'_>) -> Option<Block> {
    let file = stream.outermost()?;
    loop {
        let Entry::Block(block) = stream.entry(&file)? else { return None };
        if block.id == block::MODULE {
            return Some(block);
        }
        stream.seek(block.end)?;
    }
}

/// Those that every block of constants starts with. No writer has any for the block of types.
fn shared_abbreviations(stream: &mut Stream<'_>, info: &Block) -> Option<Vec<Abbreviation>> {
    let (mut subject, mut shared) = (None, Vec::new());
    loop {
        match stream.entry(info)? {
            Entry::End => return Some(shared),
            Entry::Block(_) => return None,
            Entry::Record(record) if record.code == info::SET_BLOCK => {
                subject = stream.operands(&record).next();
            }
            Entry::Record(_) => {}
            Entry::Abbreviation(abbreviation) => match subject? {
                block::CONSTANTS => shared.push(abbreviation),
                block::MODULE | block::TYPES => return None,
                _ => {}
            },
        }
    }
}

fn read_types(stream: &mut Stream<'_>, block: &mut Block) -> Option<Vec<Type>> {
    let mut table = Vec::new();
    stream.each_record(block, |stream, record| {
        let mut operands = stream.operands(&record);
        let earlier = |id: u64| table.get(id as usize).copied();
        let holder_if = |has_large| if has_large { Type::Holder } else { Type::Other };
        let next = match record.code {
            types::COUNT | types::NAME => return Some(()),
            types::INTEGER if operands.next()? == 8 => Type::Byte,
            types::ARRAY => match (operands.next()?, earlier(operands.next()?)?) {
                (length @ LARGE.., Type::Byte) => Type::Large(length),
                (_, element) => holder_if(element.has_large()),
            },
            // The first operand says whether it is packed.
            types::LITERAL_STRUCTURE | types::NAMED_STRUCTURE => holder_if(
                operands.skip(1).try_fold(false, |any, id| Some(any | earlier(id)?.has_large()))?,
            ),
            _ => Type::Other,
        };
        table.push(next);
        Some(())
    })?;
    Some(table)
}

/// Also tells where the last record ends.
fn find_arrays(
    stream: &mut Stream<'_>,
    block: &mut Block,
    types: &[Type],
) -> Option<(Vec<Large>, u64)> {
    let mut end = block.start;
    let (mut current, mut arrays, mut lengths) = (Type::Other, Vec::new(), HashSet::default());
    stream.each_record(block, |stream, record| {
        end = record.end;
        match (record.code, current) {
            (constant::SET_TYPE, _) => {
                current = *types.get(stream.operands(&record).next()? as usize)?;
            }
            // LLVM would read the label's function, and the metadata, while it opens the module.
            (constant::BLOCK_ADDRESS, _) => return None,
            (constant::STRING | constant::C_STRING, Type::Large(length)) => {
                let elements = record.as_array()?;
                let zeros = u64::from(record.code == constant::C_STRING);
                (elements.length + zeros == length).then_some(())?;
                if lengths.insert(length) {
                    arrays.push(Large { start: record.start, end: record.end, elements, length });
                }
            }
            (constant::NULL | constant::UNDEF, _) | (constant::AGGREGATE, Type::Holder) => {}
            // It is poison, or LLVM may make poison of it.
            (_, Type::Large(_) | Type::Holder) => return None,
            (_, Type::Byte | Type::Other) => {}
        }
        Some(())
    })?;
    Some((arrays, end))
}
