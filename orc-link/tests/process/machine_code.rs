//! The few functions that the tests assemble by hand, for the processor that they run on.

#[cfg(target_arch = "aarch64")]
pub(crate) use aarch64::*;
#[cfg(target_arch = "x86_64")]
pub(crate) use x86_64::*;

/// The size of a [`relay`].
pub(crate) const RELAY_SIZE: usize = if cfg!(target_arch = "aarch64") { 32 } else { 16 };

#[cfg(target_arch = "x86_64")]
mod x86_64 {
    pub(crate) const NOP: &[u8] = &[0x90];
    /// Calls its third argument: push rax; call rdx; pop rcx; ret.
    pub(crate) const CALL_THIRD: &[u8] = &[0x50, 0xff, 0xd2, 0x59, 0xc3];
    /// Addresses are relative; the frame starts at rsp + 8, with the return address below it.
    pub(crate) const COMMON_ENTRY: &[u8] =
        b"\x14\0\0\0\0\0\0\0\x01zR\0\x01\x78\x10\x01\x1b\x0c\x07\x08\x90\x01\0\0";

    pub(crate) fn returning(value: u32) -> Vec<u8> {
        // mov eax, value; ret
        [&[0xb8][..], &value.to_le_bytes(), &[0xc3]].concat()
    }

    /// Calls its first argument with its second, from a frame whose size depends on `shape`. With
    /// it come the instructions for the unwinder.
    pub(crate) fn relay(shape: u8) -> (Vec<u8>, [u8; 7]) {
        let frame = 8 + 16 * shape;
        // sub rsp, frame; xchg rdi, rsi; call rsi; add rsp, frame; ret
        let mut code = vec![0x48, 0x83, 0xec, frame, 0x48, 0x87, 0xf7, 0xff, 0xd6];
        code.extend([0x48, 0x83, 0xc4, frame, 0xc3]);
        (code, [0x44, 0x0e, frame + 8, 0x49, 0x0e, 8, 0])
    }
}

#[cfg(target_arch = "aarch64")]
mod aarch64 {
    const RET: u32 = 0xd65f_03c0;

    pub(crate) const NOP: &[u8] = &0xd503_201f_u32.to_le_bytes();
    /// Calls its third argument: str x30, [sp, #-16]!; blr x2; ldr x30, [sp], #16; ret.
    pub(crate) const CALL_THIRD: &[u8] =
        b"\xfe\x0f\x1f\xf8\x40\x00\x3f\xd6\xfe\x07\x41\xf8\xc0\x03\x5f\xd6";
    /// Addresses are relative; the frame starts at sp, and the return address is in x30.
    pub(crate) const COMMON_ENTRY: &[u8] =
        b"\x14\0\0\0\0\0\0\0\x01zR\0\x01\x78\x1e\x01\x1b\x0c\x1f\0\0\0\0\0";

    fn assemble(instructions: &[u32]) -> Vec<u8> {
        instructions.iter().flat_map(|instruction| instruction.to_le_bytes()).collect()
    }

    pub(crate) fn returning(value: u32) -> Vec<u8> {
        // mov w0, low half; movk w0, high half
        assemble(&[0x5280_0000 | (value & 0xffff) << 5, 0x72a0_0000 | (value >> 16) << 5, RET])
    }

    /// Calls its first argument with its second, from a frame whose size depends on `shape`. With
    /// it come the instructions for the unwinder.
    pub(crate) fn relay(shape: u8) -> (Vec<u8>, [u8; 7]) {
        let frame = 16 + 16 * shape;
        let offset = |bytes: i32| (bytes.cast_unsigned() & 0x1ff) << 12;
        let code = assemble(&[
            0xf800_0ffe | offset(-i32::from(frame)), // str x30, [sp, #-frame]!
            0xaa00_03e2,                             // mov x2, x0
            0xaa01_03e0,                             // mov x0, x1
            0xd63f_0040,                             // blr x2
            0xf840_07fe | offset(frame.into()),      // ldr x30, [sp], #frame
            RET,
        ]);
        (code, [0x44, 0x0e, frame, 0x80 | 30, frame / 8, 0, 0])
    }
}
