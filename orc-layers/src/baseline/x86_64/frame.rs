//! Entering, calling and leaving. Every function has a frame pointer, and saves no other register.

use gimli::X86_64;
use gimli::write::CallFrameInstruction::{
    self, Cfa, CfaOffset, CfaRegister, Offset, RememberState, Restore, RestoreState,
};
use object::elf;

use super::Emitter;
use super::assembler::*;
use crate::baseline::ops::{Base, Call, Operand, Registers, Temp, Width};
use crate::baseline::unwind::Entry;

pub(in crate::baseline) const ENTRY: Entry =
    Entry { return_address: X86_64::RA, state: [Cfa(X86_64::RSP, 8), Offset(X86_64::RA, -8)] };

const ARGUMENTS: [Register; 6] = [RDI, RSI, RDX, RCX, R8, R9];
const RESULTS: [Register; 2] = [RAX, RDX];
const FLOAT_ARGUMENTS: u8 = 8;
const PAGE: i32 = 4096;

const PUSH_RBP: u8 = 0x55;
const LEAVE: u8 = 0xc9;
const RET: u8 = 0xc3;
const MOVUPS_STORE: &[u8] = &[0x0f, 0x11];

impl Emitter {
    fn describe(&mut self, changes: impl IntoIterator<Item = CallFrameInstruction>) {
        let offset = self.code.bytes.len() as u32;
        self.frame_changes.extend(changes.into_iter().map(|change| (offset, change)));
    }

    pub(super) fn open_frame(&mut self, mut size: i32, probes: bool) {
        self.code.raw(&[PUSH_RBP]);
        self.describe([CfaOffset(16), Offset(X86_64::RBP, -16)]);
        self.code.encode(Width::Full, MOV_STORE, RSP, RBP);
        self.describe([CfaRegister(X86_64::RBP)]);
        while probes && size >= PAGE {
            self.code.simple_constant(Simple::Subtract, Width::Full, RSP, PAGE);
            self.code.encode(Width::Full, MOV_STORE, RAX, Place::Memory(RSP, 0));
            size -= PAGE;
        }
        if size > 0 {
            self.code.simple_constant(Simple::Subtract, Width::Full, RSP, size);
        }
    }

    /// `depart` writes the one instruction that runs with no frame.
    fn close_frame(&mut self, depart: impl FnOnce(&mut Assembler)) {
        self.code.raw(&[LEAVE]);
        self.describe([RememberState, Cfa(X86_64::RSP, 8), Restore(X86_64::RBP)]);
        depart(&mut self.code);
        self.describe([RestoreState]);
    }

    pub(super) fn enter(&mut self, parameters: &Registers<Temp>, save_area: Option<Operand>) {
        if let Some(area) = save_area {
            let at = |offset| Place::Memory(RBP, area.offset as i32 + offset);
            for (index, register) in (0..).zip(ARGUMENTS) {
                self.code.encode(Width::Full, MOV_STORE, register, at(8 * index));
            }
            for number in 0..FLOAT_ARGUMENTS {
                let offset = 8 * ARGUMENTS.len() as i32 + 16 * i32::from(number);
                self.code.encode(Width::Half, MOVUPS_STORE, Register(number), at(offset));
            }
        }
        self.receive(parameters, &ARGUMENTS);
    }

    fn receive(&mut self, temps: &Registers<Temp>, integers: &[Register]) {
        temps.integers.iter().zip(integers).for_each(|(&to, &from)| self.write(to, from));
        for (number, &to) in (0..).zip(&temps.floats) {
            self.code.move_from_float(Width::Full, RAX, Register(number));
            self.write(to, RAX);
        }
    }

    fn send(&mut self, operands: &Registers<Operand>, integers: &[Register]) {
        (0..)
            .zip(&operands.floats)
            .for_each(|(number, &from)| self.load_float(Register(number), from));
        operands.integers.iter().zip(integers).for_each(|(&from, &to)| self.load(to, from));
    }

    pub(super) fn leave(&mut self, results: &Registers<Operand>) {
        self.send(results, &RESULTS);
        self.close_frame(|code| code.raw(&[RET]));
    }

    pub(super) fn call(&mut self, call: &Call) {
        self.send(&call.arguments, &ARGUMENTS);
        if call.is_variadic {
            self.code.move_constant(RAX, call.arguments.floats.len() as i64);
        }
        let symbol = match call.callee {
            Operand { base: Base::Near(symbol) | Base::Far(symbol), offset: 0 } => Some(symbol),
            pointer => {
                self.load(R11, pointer);
                None
            }
        };
        let transfer = |code: &mut Assembler, direct, digit| match symbol {
            Some(symbol) => {
                code.raw(&[direct]);
                code.symbol(elf::R_X86_64_PLT32, symbol, 0);
            }
            None => code.encode(Width::Half, &[0xff], Register(digit), R11),
        };
        match &call.results {
            Some(results) => {
                transfer(&mut self.code, 0xe8, 2);
                self.receive(results, &RESULTS);
            }
            None => self.close_frame(|code| transfer(code, 0xe9, 4)),
        }
    }
}
