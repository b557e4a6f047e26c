//! From a [`Body`] to x86-64 code.
//!
//! A step reads its operands into RAX, RCX, RDX, XMM0 and XMM1, and then writes its result. The
//! frame holds the variables, the slots and the arguments of calls, in that order from the top.

mod assembler;
mod frame;
mod steps;

use gimli::write::CallFrameInstruction;
use object::elf;
use object::write::Relocation;

use self::assembler::*;
pub(super) use self::frame::ENTRY;
use super::homes::{Home, Homes};
use super::ops::{Base, Body, Operand, Temp, Width};
use super::{Result, require};

const HOMES: [Register; 6] = [RSI, RDI, R8, R9, R10, R11];

pub(super) struct Code {
    pub(super) bytes: Vec<u8>,
    pub(super) relocations: Vec<Relocation>,
    pub(super) frame_changes: Vec<(u32, CallFrameInstruction)>,
}

struct Emitter {
    code: Assembler,
    homes: Homes,
    /// Where the slots start, below the frame pointer.
    slots: i32,
    frame_changes: Vec<(u32, CallFrameInstruction)>,
}

/// If it `probes`, the function touches each page of its frame in turn, so as to meet a guard page.
pub(super) fn emit(body: &Body, probes: bool) -> Result<Code> {
    const BYTES_PER_STEP: usize = 12;
    let homes = Homes::assign(body, HOMES.len() as u8);
    let slots = body.variables.next_multiple_of(8);
    let frame_size = (slots + 8 * u64::from(homes.slots) + body.outgoing).next_multiple_of(16);
    require(frame_size <= Operand::REACH, "a huge frame")?;
    let code = Assembler::new(body.labels, BYTES_PER_STEP * body.ops.len());
    let mut emitter = Emitter { code, homes, slots: slots as i32, frame_changes: Vec::new() };
    emitter.open_frame(frame_size as i32, probes);
    body.ops.iter().for_each(|op| emitter.step(op));
    let Emitter { mut code, frame_changes, .. } = emitter;
    code.aim_jumps();
    Ok(Code { bytes: code.bytes, relocations: code.relocations, frame_changes })
}

impl Emitter {
    fn home(&self, temp: Temp) -> Place {
        match self.homes.of(temp) {
            Home::Register(index) => HOMES[usize::from(index)].into(),
            Home::Slot(index) => Place::Memory(RBP, -self.slots - 8 * (index as i32 + 1)),
        }
    }

    /// Changes no other register.
    fn load(&mut self, to: Register, operand: Operand) {
        match operand.base {
            Base::Zero => self.code.move_constant(to, operand.offset),
            Base::Temp(temp) if operand.offset == 0 => {
                let home = self.home(temp);
                if home != to.into() {
                    self.code.encode(Width::Full, MOV_LOAD, to, home);
                }
            }
            Base::Near(symbol) => {
                self.code.encode(Width::Full, LEA, to, Place::Relative);
                self.code.symbol(elf::R_X86_64_PC32, symbol, operand.offset);
            }
            Base::Far(symbol) if operand.offset == 0 => {
                self.code.encode(Width::Full, MOV_LOAD, to, Place::Relative);
                self.code.symbol(elf::R_X86_64_REX_GOTPCRELX, symbol, 0);
            }
            _ => {
                let pointee = self.pointee(operand, to);
                self.code.encode(Width::Full, LEA, to, pointee);
            }
        }
    }

    /// The memory that `address` points to.
    fn pointee(&mut self, address: Operand, scratch: Register) -> Place {
        let offset = address.offset as i32;
        match address.base {
            Base::Frame => Place::Memory(RBP, offset),
            Base::Stack => Place::Memory(RSP, offset),
            Base::Zero | Base::Near(_) => Place::Memory(self.register(address, scratch), 0),
            base => Place::Memory(self.register(base.into(), scratch), offset),
        }
    }

    /// Where the operand can be read: at home, or else in `scratch`.
    fn place(&mut self, operand: Operand, scratch: Register) -> Place {
        if let Operand { base: Base::Temp(temp), offset: 0 } = operand {
            return self.home(temp);
        }
        self.load(scratch, operand);
        scratch.into()
    }

    fn register(&mut self, operand: Operand, scratch: Register) -> Register {
        match self.place(operand, scratch) {
            Place::Register(register) => register,
            slot => {
                self.code.encode(Width::Full, MOV_LOAD, scratch, slot);
                scratch
            }
        }
    }

    /// Changes RAX.
    fn load_float(&mut self, to: Register, operand: Operand) {
        let place = self.place(operand, RAX);
        self.code.move_to_float(to, place);
    }

    fn write(&mut self, to: Temp, from: Register) {
        let home = self.home(to);
        if home != from.into() {
            self.code.encode(Width::Full, MOV_STORE, from, home);
        }
    }
}
