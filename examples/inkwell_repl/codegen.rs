//! From a tree to a module, with inkwell.

use std::collections::HashMap;

use orc_jit::inkwell::FloatPredicate;
use orc_jit::inkwell::builder::Builder;
use orc_jit::inkwell::context::Context;
use orc_jit::inkwell::module::Module;
use orc_jit::inkwell::values::{FloatValue, FunctionValue};
use orc_jit::orc_core::BoxError;

use crate::syntax::Expression;

/// The name of the one function that a module defines.
pub(crate) const BODY: &str = "body";

/// What the JIT calls a user's function. LLVM would take a plain `sin` for the C library's.
pub(crate) fn symbol(name: &str) -> String {
    format!("user.{name}")
}

/// A module whose function [`BODY`] computes `body`, which may call the functions of `arities`.
pub(crate) fn module(
    parameters: &[&str],
    body: &Expression,
    arities: &HashMap<String, usize>,
) -> Result<orc_jit::Module, BoxError> {
    let context = &Context::create();
    let (module, builder) = (context.create_module("line"), context.create_builder());
    let function = declare(&module, BODY, parameters.len());
    builder.position_at_end(context.append_basic_block(function, ""));
    let generator = Generator { context, module, builder, function, parameters, arities };
    generator.builder.build_return(Some(&generator.value(body)?))?;
    Ok(orc_jit::Module::from_inkwell(&generator.module)?)
}

fn declare<'c>(module: &Module<'c>, name: &str, arity: usize) -> FunctionValue<'c> {
    let float = module.get_context().f64_type();
    let add = || module.add_function(name, float.fn_type(&vec![float.into(); arity], false), None);
    module.get_function(name).unwrap_or_else(add)
}

struct Generator<'a, 'c> {
    context: &'c Context,
    module: Module<'c>,
    builder: Builder<'c>,
    function: FunctionValue<'c>,
    parameters: &'a [&'a str],
    arities: &'a HashMap<String, usize>,
}

impl<'c> Generator<'_, 'c> {
    fn value(&self, expression: &Expression) -> Result<FloatValue<'c>, BoxError> {
        match expression {
            Expression::Number(number) => Ok(self.context.f64_type().const_float(*number)),
            Expression::Variable(name) => {
                let mut parameters = self.parameters.iter().zip(self.function.get_param_iter());
                let found = parameters.find(|(parameter, _)| *parameter == name);
                Ok(found.ok_or(format!("unknown variable `{name}`"))?.1.into_float_value())
            }
            Expression::Binary(operator, operands) => {
                self.binary(operator, self.value(&operands[0])?, self.value(&operands[1])?)
            }
            Expression::Call(name, arguments) => self.call(name, arguments),
            Expression::If(parts) => self.choice(parts),
        }
    }

    fn binary(
        &self,
        operator: &str,
        left: FloatValue<'c>,
        right: FloatValue<'c>,
    ) -> Result<FloatValue<'c>, BoxError> {
        let compare = |predicate| {
            let truth = self.builder.build_float_compare(predicate, left, right, "")?;
            self.builder.build_unsigned_int_to_float(truth, self.context.f64_type(), "")
        };
        Ok(match operator {
            "+" => self.builder.build_float_add(left, right, ""),
            "-" => self.builder.build_float_sub(left, right, ""),
            "*" => self.builder.build_float_mul(left, right, ""),
            "/" => self.builder.build_float_div(left, right, ""),
            "<" => compare(FloatPredicate::OLT),
            _ => compare(FloatPredicate::OGT),
        }?)
    }

    fn call(&self, name: &str, arguments: &[Expression]) -> Result<FloatValue<'c>, BoxError> {
        let arity = *self.arities.get(name).ok_or(format!("unknown function `{name}`"))?;
        if arguments.len() != arity {
            return Err(format!("the number of arguments to `{name}` must be {arity}").into());
        }
        let values = arguments.iter().map(|argument| self.value(argument).map(Into::into));
        let values = values.collect::<Result<Vec<_>, _>>()?;
        let call =
            self.builder.build_call(declare(&self.module, &symbol(name), arity), &values, "")?;
        Ok(call.try_as_basic_value().unwrap_basic().into_float_value())
    }

    fn choice(&self, [condition, yes, no]: &[Expression; 3]) -> Result<FloatValue<'c>, BoxError> {
        let (builder, float) = (&self.builder, self.context.f64_type());
        let [on_yes, on_no, end] =
            ["yes", "no", "end"].map(|name| self.context.append_basic_block(self.function, name));
        let condition = self.value(condition)?;
        let truth =
            builder.build_float_compare(FloatPredicate::ONE, condition, float.const_zero(), "")?;
        builder.build_conditional_branch(truth, on_yes, on_no)?;
        builder.position_at_end(end);
        let result = builder.build_phi(float, "")?;
        for (block, branch) in [(on_yes, yes), (on_no, no)] {
            builder.position_at_end(block);
            let value = self.value(branch)?;
            result.add_incoming(&[(&value, builder.get_insert_block().unwrap_or(block))]);
            builder.build_unconditional_branch(end)?;
        }
        builder.position_at_end(end);
        Ok(result.as_basic_value().into_float_value())
    }
}
