//! The relocations of ELF for the Arm 64-bit Architecture that can appear in a relocatable file.
//!
//! `_NC` stands for "no check": another instruction supplies the rest of the value.

use object::elf;

use super::{
    DTP_OFFSET, ENTRY, L, S, TLS_BLOCK, TLS_DESCRIPTOR, TLS_INDEX, TP_ENTRY, TP_OFFSET, Type, table,
};
use crate::arch::aarch64::{
    ADD_HIGH, ADD_LOW, ADR, ADRP, ADRP_UNCHECKED, BRANCH_14, BRANCH_19, BRANCH_26, LITERAL,
    WORD_OFFSET, move_keep, move_signed, move_unsigned, page_offset,
};
use crate::relocation::Base::{Got, GotPage, Page, Place, Zero};
use crate::relocation::{Field, Row};

table! {
    hints: R_AARCH64_NONE, R_AARCH64_TLSDESC_CALL, R_AARCH64_TLSDESC_LDR, R_AARCH64_TLSDESC_ADD;

    R_AARCH64_ABS64 => S - Zero, Field::WORD;
    R_AARCH64_ABS32 => S - Zero, Field::signed_or_unsigned(4);
    R_AARCH64_ABS16 => S - Zero, Field::signed_or_unsigned(2);
    R_AARCH64_PREL64 => S - Place, Field::WORD;
    R_AARCH64_PREL32 => S - Place, Field::signed(4);
    R_AARCH64_PREL16 => S - Place, Field::signed(2);
    R_AARCH64_PLT32 => L - Place, Field::signed(4);

    R_AARCH64_CALL26 => L - Place, BRANCH_26, addend_inside;
    R_AARCH64_JUMP26 => L - Place, BRANCH_26, addend_inside;
    R_AARCH64_CONDBR19 => L - Place, BRANCH_19, addend_inside;
    R_AARCH64_TSTBR14 => L - Place, BRANCH_14, addend_inside;

    R_AARCH64_LD_PREL_LO19 => S - Place, LITERAL;
    R_AARCH64_ADR_PREL_LO21 => S - Place, ADR;
    R_AARCH64_ADR_PREL_PG_HI21 => S - Page, ADRP;
    R_AARCH64_ADR_PREL_PG_HI21_NC => S - Page, ADRP_UNCHECKED;
    R_AARCH64_ADD_ABS_LO12_NC => S - Zero, ADD_LOW;
    R_AARCH64_LDST8_ABS_LO12_NC => S - Zero, page_offset(1);
    R_AARCH64_LDST16_ABS_LO12_NC => S - Zero, page_offset(2);
    R_AARCH64_LDST32_ABS_LO12_NC => S - Zero, page_offset(4);
    R_AARCH64_LDST64_ABS_LO12_NC => S - Zero, page_offset(8);
    R_AARCH64_LDST128_ABS_LO12_NC => S - Zero, page_offset(16);

    R_AARCH64_MOVW_UABS_G0 => S - Zero, move_unsigned(0);
    R_AARCH64_MOVW_UABS_G0_NC => S - Zero, move_keep(0);
    R_AARCH64_MOVW_UABS_G1 => S - Zero, move_unsigned(1);
    R_AARCH64_MOVW_UABS_G1_NC => S - Zero, move_keep(1);
    R_AARCH64_MOVW_UABS_G2 => S - Zero, move_unsigned(2);
    R_AARCH64_MOVW_UABS_G2_NC => S - Zero, move_keep(2);
    R_AARCH64_MOVW_UABS_G3 => S - Zero, move_unsigned(3);
    R_AARCH64_MOVW_SABS_G0 => S - Zero, move_signed(0);
    R_AARCH64_MOVW_SABS_G1 => S - Zero, move_signed(1);
    R_AARCH64_MOVW_SABS_G2 => S - Zero, move_signed(2);
    R_AARCH64_MOVW_PREL_G0 => S - Place, move_signed(0);
    R_AARCH64_MOVW_PREL_G0_NC => S - Place, move_keep(0);
    R_AARCH64_MOVW_PREL_G1 => S - Place, move_signed(1);
    R_AARCH64_MOVW_PREL_G1_NC => S - Place, move_keep(1);
    R_AARCH64_MOVW_PREL_G2 => S - Place, move_signed(2);
    R_AARCH64_MOVW_PREL_G2_NC => S - Place, move_keep(2);
    R_AARCH64_MOVW_PREL_G3 => S - Place, move_signed(3);

    R_AARCH64_ADR_GOT_PAGE => ENTRY - Page, ADRP, addend_inside, relaxable_together(&ADRP);
    R_AARCH64_LD64_GOT_LO12_NC => ENTRY - Zero, page_offset(8), addend_inside, relaxable_together(&ADD_LOW);
    R_AARCH64_GOT_LD_PREL19 => ENTRY - Place, LITERAL, addend_inside;
    R_AARCH64_LD64_GOTPAGE_LO15 => ENTRY - GotPage, WORD_OFFSET, addend_inside;
    R_AARCH64_LD64_GOTOFF_LO15 => ENTRY - Got, WORD_OFFSET, addend_inside;
    R_AARCH64_GOTPCREL32 => ENTRY - Place, Field::signed(4);
    R_AARCH64_GOTREL64 => S - Got, Field::WORD;
    R_AARCH64_GOTREL32 => S - Got, Field::signed(4);
    R_AARCH64_MOVW_GOTOFF_G0 => ENTRY - Got, move_signed(0), addend_inside;
    R_AARCH64_MOVW_GOTOFF_G0_NC => ENTRY - Got, move_keep(0), addend_inside;
    R_AARCH64_MOVW_GOTOFF_G1 => ENTRY - Got, move_signed(1), addend_inside;
    R_AARCH64_MOVW_GOTOFF_G1_NC => ENTRY - Got, move_keep(1), addend_inside;
    R_AARCH64_MOVW_GOTOFF_G2 => ENTRY - Got, move_signed(2), addend_inside;
    R_AARCH64_MOVW_GOTOFF_G2_NC => ENTRY - Got, move_keep(2), addend_inside;
    R_AARCH64_MOVW_GOTOFF_G3 => ENTRY - Got, move_signed(3), addend_inside;

    R_AARCH64_TLSGD_ADR_PREL21 => TLS_INDEX - Place, ADR, addend_inside;
    R_AARCH64_TLSGD_ADR_PAGE21 => TLS_INDEX - Page, ADRP, addend_inside;
    R_AARCH64_TLSGD_ADD_LO12_NC => TLS_INDEX - Zero, ADD_LOW, addend_inside;
    R_AARCH64_TLSGD_MOVW_G1 => TLS_INDEX - Got, move_signed(1), addend_inside;
    R_AARCH64_TLSGD_MOVW_G0_NC => TLS_INDEX - Got, move_keep(0), addend_inside;
    R_AARCH64_TLSLD_ADR_PREL21 => TLS_BLOCK - Place, ADR;
    R_AARCH64_TLSLD_ADR_PAGE21 => TLS_BLOCK - Page, ADRP;
    R_AARCH64_TLSLD_ADD_LO12_NC => TLS_BLOCK - Zero, ADD_LOW;
    R_AARCH64_TLSLD_MOVW_G1 => TLS_BLOCK - Got, move_signed(1);
    R_AARCH64_TLSLD_MOVW_G0_NC => TLS_BLOCK - Got, move_keep(0);
    R_AARCH64_TLSLD_LD_PREL19 => TLS_BLOCK - Place, LITERAL;

    R_AARCH64_TLSDESC_LD_PREL19 => TLS_DESCRIPTOR - Place, LITERAL, addend_inside;
    R_AARCH64_TLSDESC_ADR_PREL21 => TLS_DESCRIPTOR - Place, ADR, addend_inside;
    R_AARCH64_TLSDESC_ADR_PAGE21 => TLS_DESCRIPTOR - Page, ADRP, addend_inside;
    R_AARCH64_TLSDESC_LD64_LO12 => TLS_DESCRIPTOR - Zero, page_offset(8), addend_inside;
    R_AARCH64_TLSDESC_ADD_LO12 => TLS_DESCRIPTOR - Zero, ADD_LOW, addend_inside;
    R_AARCH64_TLSDESC_OFF_G1 => TLS_DESCRIPTOR - Got, move_signed(1), addend_inside;
    R_AARCH64_TLSDESC_OFF_G0_NC => TLS_DESCRIPTOR - Got, move_keep(0), addend_inside;

    R_AARCH64_TLSIE_ADR_GOTTPREL_PAGE21 => TP_ENTRY - Page, ADRP, addend_inside;
    R_AARCH64_TLSIE_LD64_GOTTPREL_LO12_NC => TP_ENTRY - Zero, page_offset(8), addend_inside;
    R_AARCH64_TLSIE_LD_GOTTPREL_PREL19 => TP_ENTRY - Place, LITERAL, addend_inside;
    R_AARCH64_TLSIE_MOVW_GOTTPREL_G1 => TP_ENTRY - Got, move_signed(1), addend_inside;
    R_AARCH64_TLSIE_MOVW_GOTTPREL_G0_NC => TP_ENTRY - Got, move_keep(0), addend_inside;

    R_AARCH64_TLSLD_MOVW_DTPREL_G0 => DTP_OFFSET - Zero, move_signed(0);
    R_AARCH64_TLSLD_MOVW_DTPREL_G0_NC => DTP_OFFSET - Zero, move_keep(0);
    R_AARCH64_TLSLD_MOVW_DTPREL_G1 => DTP_OFFSET - Zero, move_signed(1);
    R_AARCH64_TLSLD_MOVW_DTPREL_G1_NC => DTP_OFFSET - Zero, move_keep(1);
    R_AARCH64_TLSLD_MOVW_DTPREL_G2 => DTP_OFFSET - Zero, move_signed(2);
    R_AARCH64_TLSLD_ADD_DTPREL_HI12 => DTP_OFFSET - Zero, ADD_HIGH;
    R_AARCH64_TLSLD_ADD_DTPREL_LO12 => DTP_OFFSET - Zero, ADD_LOW.within_unsigned(12);
    R_AARCH64_TLSLD_ADD_DTPREL_LO12_NC => DTP_OFFSET - Zero, ADD_LOW;
    R_AARCH64_TLSLD_LDST8_DTPREL_LO12 => DTP_OFFSET - Zero, page_offset(1).within_unsigned(12);
    R_AARCH64_TLSLD_LDST8_DTPREL_LO12_NC => DTP_OFFSET - Zero, page_offset(1);
    R_AARCH64_TLSLD_LDST16_DTPREL_LO12 => DTP_OFFSET - Zero, page_offset(2).within_unsigned(12);
    R_AARCH64_TLSLD_LDST16_DTPREL_LO12_NC => DTP_OFFSET - Zero, page_offset(2);
    R_AARCH64_TLSLD_LDST32_DTPREL_LO12 => DTP_OFFSET - Zero, page_offset(4).within_unsigned(12);
    R_AARCH64_TLSLD_LDST32_DTPREL_LO12_NC => DTP_OFFSET - Zero, page_offset(4);
    R_AARCH64_TLSLD_LDST64_DTPREL_LO12 => DTP_OFFSET - Zero, page_offset(8).within_unsigned(12);
    R_AARCH64_TLSLD_LDST64_DTPREL_LO12_NC => DTP_OFFSET - Zero, page_offset(8);
    R_AARCH64_TLSLD_LDST128_DTPREL_LO12 => DTP_OFFSET - Zero, page_offset(16).within_unsigned(12);
    R_AARCH64_TLSLD_LDST128_DTPREL_LO12_NC => DTP_OFFSET - Zero, page_offset(16);

    R_AARCH64_TLSLE_MOVW_TPREL_G0 => TP_OFFSET - Zero, move_signed(0);
    R_AARCH64_TLSLE_MOVW_TPREL_G0_NC => TP_OFFSET - Zero, move_keep(0);
    R_AARCH64_TLSLE_MOVW_TPREL_G1 => TP_OFFSET - Zero, move_signed(1);
    R_AARCH64_TLSLE_MOVW_TPREL_G1_NC => TP_OFFSET - Zero, move_keep(1);
    R_AARCH64_TLSLE_MOVW_TPREL_G2 => TP_OFFSET - Zero, move_signed(2);
    R_AARCH64_TLSLE_ADD_TPREL_HI12 => TP_OFFSET - Zero, ADD_HIGH;
    R_AARCH64_TLSLE_ADD_TPREL_LO12 => TP_OFFSET - Zero, ADD_LOW.within_unsigned(12);
    R_AARCH64_TLSLE_ADD_TPREL_LO12_NC => TP_OFFSET - Zero, ADD_LOW;
    R_AARCH64_TLSLE_LDST8_TPREL_LO12 => TP_OFFSET - Zero, page_offset(1).within_unsigned(12);
    R_AARCH64_TLSLE_LDST8_TPREL_LO12_NC => TP_OFFSET - Zero, page_offset(1);
    R_AARCH64_TLSLE_LDST16_TPREL_LO12 => TP_OFFSET - Zero, page_offset(2).within_unsigned(12);
    R_AARCH64_TLSLE_LDST16_TPREL_LO12_NC => TP_OFFSET - Zero, page_offset(2);
    R_AARCH64_TLSLE_LDST32_TPREL_LO12 => TP_OFFSET - Zero, page_offset(4).within_unsigned(12);
    R_AARCH64_TLSLE_LDST32_TPREL_LO12_NC => TP_OFFSET - Zero, page_offset(4);
    R_AARCH64_TLSLE_LDST64_TPREL_LO12 => TP_OFFSET - Zero, page_offset(8).within_unsigned(12);
    R_AARCH64_TLSLE_LDST64_TPREL_LO12_NC => TP_OFFSET - Zero, page_offset(8);
    R_AARCH64_TLSLE_LDST128_TPREL_LO12 => TP_OFFSET - Zero, page_offset(16).within_unsigned(12);
    R_AARCH64_TLSLE_LDST128_TPREL_LO12_NC => TP_OFFSET - Zero, page_offset(16);
    R_AARCH64_TLS_DTPREL => DTP_OFFSET - Zero, Field::WORD;
}
