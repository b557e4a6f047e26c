//! Stubs, GOT entries and thread-local offsets: what stands between a reference and its symbol.

use foldhash::HashMap;
use orc_core::{Address, Executor, ThreadLocal, Value};

use super::placement::around;
use crate::arch::Arch;
use crate::error::Problem;
use crate::hooks::{self, EntryKind, SymbolId};
use crate::input::{Binding, LinkerSymbol, Symbol};
use crate::relocation::{Detour, Entry, FarReference, instruction_at};

type Result<T> = std::result::Result<T, Problem>;

/// The entries of one object, each made when a relocation turns out to need it.
pub(super) struct Linkage<'a> {
    arch: &'static dyn Arch,
    executor: &'a dyn Executor,
    symbols: &'a [Symbol],
    /// The address of the first entry, which also serves as that of the GOT.
    pub(super) start: Address,
    /// The first half of a pair of relocations leaves this for the second.
    pub(super) subtrahend: Address,
    room: u64,
    /// The start of the block that local-dynamic accesses count from.
    block: Option<ThreadLocal>,
    made: HashMap<(Entry, u32, i64), Address>,
    pub(super) bytes: Vec<u8>,
    /// What has been made, if there is a hook to ask.
    pub(super) list: Option<Vec<hooks::Entry>>,
}

impl<'a> Linkage<'a> {
    pub(super) fn new(link: &'a super::Link) -> Self {
        let own = link.thread_locals.as_ref().map(|block| block.id());
        let block = own.or_else(|| match link.value_of(link.survey.local_dynamic?)? {
            Value::ThreadLocal(variable) => Some(variable.block),
            _ => None,
        });
        Self {
            arch: link.input.arch,
            executor: &*link.settings.executor,
            symbols: &link.input.symbols,
            start: link.code + link.layout.linkage,
            subtrahend: Address::NULL,
            room: link.survey.linkage_size,
            block: block.map(|block| ThreadLocal { block, offset: 0 }),
            made: HashMap::default(),
            bytes: Vec::new(),
            list: (!link.settings.hooks.is_empty()).then(Vec::new),
        }
    }

    #[inline]
    pub(super) fn address(&self, symbol: u32) -> Result<Address> {
        match self.symbols[symbol as usize].binding {
            Binding::Bound(Value::Address(address)) => Ok(address),
            Binding::Absent => Ok(Address::NULL),
            Binding::Bound(Value::ThreadLocal(_)) => Err(Problem::ThreadLocalMismatch),
            _ => Err(Problem::Discarded),
        }
    }

    /// The variable, unless it is weak and absent.
    fn variable(&self, symbol: u32) -> Result<Option<ThreadLocal>> {
        match self.symbols[symbol as usize].binding {
            Binding::Bound(Value::ThreadLocal(variable)) => Ok(Some(variable)),
            Binding::Linker(LinkerSymbol::BlockStart) => Ok(self.block),
            Binding::Absent => Ok(None),
            Binding::Bound(_) => Err(Problem::ThreadLocalMismatch),
            _ => Err(Problem::Discarded),
        }
    }

    fn fixed_offset(&self, variable: Option<ThreadLocal>) -> Result<u64> {
        let offset =
            variable.map_or(Ok(0), |variable| self.executor.thread_pointer_offset(variable));
        offset.map(i64::cast_unsigned).map_err(Problem::NoStaticThreadLocal)
    }

    pub(super) fn thread_pointer_offset(&self, symbol: u32) -> Result<u64> {
        self.fixed_offset(self.variable(symbol)?)
    }

    pub(super) fn block_offset(&self, symbol: u32) -> Result<u64> {
        match self.variable(symbol)? {
            None => Ok(0),
            Some(variable) if self.block.is_some_and(|own| own.block == variable.block) => {
                Ok(variable.offset.into())
            }
            // The compiler takes a hidden variable of another object to be in the same block.
            // Two blocks keep their distance in every thread only if both are static.
            variable => {
                Ok(self.fixed_offset(variable)?.wrapping_sub(self.fixed_offset(self.block)?))
            }
        }
    }

    /// The symbol's address, if all of the object's loads from its GOT entry can do without that.
    pub(super) fn bypass(&self, symbol: u32) -> Result<Option<Address>> {
        let address = self.address(symbol)?;
        let is_near = around(self.start).contains(&address);
        Ok((is_near && !self.symbols[symbol as usize].needs_got).then_some(address))
    }

    /// The address of the entry for `symbol + addend`, which is made unless it has been already.
    pub(super) fn entry(&mut self, entry: Entry, symbol: u32, addend: i64) -> Result<Address> {
        if let Some(&address) = self.made.get(&(entry, symbol, addend)) {
            return Ok(address);
        }
        let address = self.next();
        let executor = self.executor;
        let index = |v: Option<_>| v.map_or(Ok([0; 2]), |v| executor.thread_local_index(v));
        let target = || self.address(symbol).map(|address| address + addend.cast_unsigned());
        let moved =
            |v: ThreadLocal| ThreadLocal { offset: v.offset.wrapping_add(addend as u32), ..v };
        let variable = || self.variable(symbol).map(|variable| variable.map(moved));
        match entry {
            Entry::Stub => self.arch.write_stub(target()?, &mut self.bytes),
            Entry::Address => self.append([target()?.get()]),
            Entry::ThreadPointerOffset => self.append([self.fixed_offset(variable()?)?]),
            Entry::ThreadLocalIndex => self.append(index(variable()?)?),
            Entry::BlockIndex => self.append(index(self.block)?),
            Entry::Descriptor => {
                let variable = variable()?;
                self.append(variable.map_or(Ok([0; 2]), |v| executor.thread_local_descriptor(v))?);
            }
        }
        self.check_room()?;
        self.note(entry.kind(), symbol, address);
        self.made.insert((entry, symbol, addend), address);
        Ok(address)
    }

    /// Replaces the instruction that `code` starts with by one that gets to `target` indirectly.
    #[cold]
    pub(super) fn detour(
        &mut self,
        detour: &Detour,
        code: &mut [u8],
        place: Address,
        symbol: u32,
        target: Address,
    ) -> Result<()> {
        let instruction = instruction_at(code).ok_or(Problem::OutsideSection)?;
        let appendix = self.next();
        let reference = FarReference { instruction, place, target, appendix };
        let replacement =
            (detour.build)(reference, &mut self.bytes).map_err(Problem::of_appended)?;
        code[..4].copy_from_slice(&replacement.to_le_bytes());
        self.note(EntryKind::Stub, symbol, appendix);
        self.check_room()
    }

    fn next(&self) -> Address {
        self.start + self.bytes.len() as u64
    }

    /// Room runs out only if one of the object's own symbols is out of its reach.
    fn check_room(&self) -> Result<()> {
        if self.bytes.len() as u64 > self.room { Err(Problem::OutOfRange) } else { Ok(()) }
    }

    /// Lists what has been appended since `address`.
    fn note(&mut self, kind: EntryKind, symbol: u32, address: Address) {
        let size = self.next().get() - address.get();
        if let Some(list) = self.list.as_mut().filter(|_| size > 0) {
            list.push(hooks::Entry { kind, symbol: SymbolId(symbol as usize), address, size });
        }
    }

    fn append<const N: usize>(&mut self, words: [u64; N]) {
        self.bytes.extend(words.into_iter().flat_map(u64::to_le_bytes));
    }
}
