//! A query's filter as LLVM IR, built with inkwell against the library's types and functions.

use anyhow::{Context as _, Result};
use orc_jit::inkwell::builder::Builder;
use orc_jit::inkwell::context::Context;
use orc_jit::inkwell::types::{IntType, StructType};
use orc_jit::inkwell::values::{FunctionValue, IntValue, PointerValue};
use orc_jit::inkwell::{AddressSpace, IntPredicate};
use orc_jit::{IrLibrary, Module};

use crate::query::{Expression, Operator};

/// A module with `bool NAME(const struct Row *row)`.
pub(crate) fn build(library: &IrLibrary, name: &str, filter: &Expression) -> Result<Module> {
    // A context frees nothing until it goes, so each query gets its own.
    let context = Context::create();
    let module = context.create_module(name);
    let pointer = context.ptr_type(AddressSpace::default());
    let function =
        module.add_function(name, context.bool_type().fn_type(&[pointer.into()], false), None);
    let generator = Generator {
        builder: context.create_builder(),
        long: context.i64_type(),
        row_type: library.inkwell_struct_type("struct.Row", &module)?,
        revenue: library.inkwell_function("revenue", &module)?,
        row: function.get_first_param().context("no parameter")?.into_pointer_value(),
    };
    let builder = &generator.builder;
    builder.position_at_end(context.append_basic_block(function, ""));
    let value = generator.generate(filter)?;
    let passes =
        builder.build_int_compare(IntPredicate::NE, value, generator.long.const_zero(), "")?;
    builder.build_return(Some(&passes))?;
    Ok(Module::from_inkwell(&module)?)
}

struct Generator<'c> {
    builder: Builder<'c>,
    long: IntType<'c>,
    row_type: StructType<'c>,
    revenue: FunctionValue<'c>,
    row: PointerValue<'c>,
}

impl<'c> Generator<'c> {
    fn generate(&self, expression: &Expression) -> Result<IntValue<'c>> {
        let Self { builder, long, row_type, revenue, row } = self;
        Ok(match expression {
            Expression::Number(number) => long.const_int(number.cast_unsigned(), true),
            &Expression::Column(column) => {
                let field =
                    row_type.get_field_type_at_index(column as u32).context("no such field")?;
                let address = builder.build_struct_gep(*row_type, *row, column as u32, "")?;
                let value = builder.build_load(field, address, "")?.into_int_value();
                builder.build_int_s_extend_or_bit_cast(value, *long, "")?
            }
            Expression::Revenue => {
                let call = builder.build_call(*revenue, &[(*row).into()], "")?;
                call.try_as_basic_value().basic().context("no result")?.into_int_value()
            }
            Expression::Binary(operator, operands) => {
                let (left, right) = (self.generate(&operands[0])?, self.generate(&operands[1])?);
                match operator {
                    Operator::Less => {
                        let is_less =
                            builder.build_int_compare(IntPredicate::SLT, left, right, "")?;
                        builder.build_int_z_extend(is_less, *long, "")?
                    }
                    Operator::And => builder.build_and(left, right, "")?,
                    Operator::Or => builder.build_or(left, right, "")?,
                }
            }
        })
    }
}
