//! Blocks and the edges between them.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use llvm_sys::LLVMOpcode::*;
use smallvec::SmallVec;

use super::Lowering;
use crate::baseline::lanes::{Lanes, lanes_of};
use crate::baseline::ops::Sign::Unsigned;
use crate::baseline::ops::{Base, Binary, Label, Op, Operand, Relation, Temp, Test, Unary, Width};
use crate::baseline::{Declined, Result};
use crate::llvm::{Block, Operation, Value};

/// Fewer cases than this are tried one by one.
const FEW_CASES: usize = 5;
/// A table may have this many entries for each case.
const SPARSEST_TABLE: u64 = 4;

#[derive(Default)]
pub(super) struct Graph<'a> {
    entrances: HashMap<Block<'a>, Entrance>,
    /// What each `phi` takes from each block.
    incoming: HashMap<(Value<'a>, Block<'a>), Value<'a>>,
    blocks_done: usize,
}

#[derive(Clone)]
struct Entrance {
    label: Label,
    /// The lanes of the block's phis. They are written only on an edge into it, so every value
    /// that shares one is computed again before it can be used again.
    phis: Range<Temp>,
}

impl Graph<'_> {
    pub(super) fn is_at_entry(&self) -> bool {
        self.blocks_done == 0
    }
}

/// The blocks that can be reached, each after those that dominate it.
fn reverse_postorder(entry: Block<'_>) -> Vec<Block<'_>> {
    let (mut order, mut seen) = (Vec::new(), HashSet::default());
    let mut path = vec![(entry, entry.successors())];
    while let Some((block, successors)) = path.last_mut() {
        match successors.rfind(|&successor| seen.insert(successor)) {
            Some(successor) => path.push((successor, successor.successors())),
            None => {
                order.push(*block);
                path.pop();
            }
        }
    }
    order.reverse();
    order
}

fn phis(block: Block<'_>) -> impl Iterator<Item = Operation<'_>> {
    block.operations().take_while(|operation| operation.opcode() == LLVMPHI)
}

impl<'a> Lowering<'a, '_> {
    pub(super) fn blocks(&mut self) -> Result<()> {
        for block in self.function.entry().into_iter().flat_map(reverse_postorder) {
            let label = self.entrance(block)?.label;
            self.body.ops.pop_if(|last| matches!(last, Op::Jump(to) if *to == label));
            self.push(Op::Label(label));
            self.block(block)?;
            self.graph.blocks_done += 1;
        }
        Ok(())
    }

    fn block(&mut self, block: Block<'a>) -> Result<()> {
        let mut previous = None;
        for operation in block.operations() {
            match operation.opcode() {
                LLVMPHI => {}
                LLVMBr => self.branch(block, operation, previous)?,
                LLVMSwitch => self.switch(block, operation)?,
                LLVMRet => self.leave(operation)?,
                LLVMUnreachable => self.push(Op::Trap),
                _ => {
                    let lanes = self.operation(operation)?;
                    self.values.extend((!lanes.is_empty()).then(|| (operation.value(), lanes)));
                }
            }
            previous = Some(operation);
        }
        Ok(())
    }

    fn entrance(&mut self, block: Block<'a>) -> Result<Entrance> {
        if let Some(known) = self.graph.entrances.get(&block) {
            return Ok(known.clone());
        }
        let first = Temp(self.body.temps);
        for phi in phis(block) {
            let lanes = lanes_of(self.output.layout, phi.value().value_type())?;
            self.values
                .insert(phi.value(), lanes.iter().map(|_| self.body.temp().into()).collect());
            self.graph
                .incoming
                .extend(phi.incoming().map(|(from, value)| ((phi.value(), from), value)));
        }
        let entrance = Entrance { label: self.body.label(), phis: first..Temp(self.body.temps) };
        self.graph.entrances.insert(block, entrance.clone());
        Ok(entrance)
    }

    /// Sets the phis of `to`, all at once, and goes there.
    fn edge(&mut self, from: Block<'a>, to: Block<'a>) -> Result<()> {
        let Entrance { label, phis: temps } = self.entrance(to)?;
        let mut sources = Lanes::new();
        for phi in phis(to) {
            sources.extend(self.lanes(self.graph.incoming[&(phi.value(), from)])?);
        }
        let mut copies = SmallVec::<[_; 4]>::new();
        for (to, source) in (temps.start.0..).map(Temp).zip(sources) {
            let is_overwritten =
                matches!(source.base, Base::Temp(it) if temps.start <= it && it < to);
            let operand =
                if is_overwritten { self.body.unary(Unary::Copy, source) } else { source };
            copies.extend((source != to.into()).then_some(Op::Unary {
                operator: Unary::Copy,
                to,
                operand,
            }));
        }
        self.body.ops.extend(copies);
        self.push(Op::Jump(label));
        Ok(())
    }

    fn branch(
        &mut self,
        block: Block<'a>,
        branch: Operation<'a>,
        previous: Option<Operation<'a>>,
    ) -> Result<()> {
        let successors: SmallVec<[_; 2]> = block.successors().collect();
        let [yes, no] = successors[..] else { return self.edge(block, successors[0]) };
        let test = self.condition(branch.operand(0), previous)?;
        // The block for true tends to come next, so its edge goes last.
        let opposite = Test { relation: test.relation.opposite(), ..test };
        let entrance = self.entrance(no)?;
        if entrance.phis.is_empty() {
            self.push(Op::JumpIf(opposite, entrance.label));
        } else {
            let past = self.body.label();
            self.push(Op::JumpIf(test, past));
            self.edge(block, no)?;
            self.push(Op::Label(past));
        }
        self.edge(block, yes)
    }

    /// Takes back a comparison that was made just now and for this alone.
    fn condition(&mut self, value: Value<'a>, previous: Option<Operation<'a>>) -> Result<Test> {
        let flag = self.scalar(value)?;
        let is_fresh = previous.is_some_and(|it| it.value() == value && it.opcode() == LLVMICmp);
        if let Some(&Op::Binary { operator: Binary::Compare(relation), width, operands, .. }) =
            self.body.ops.last()
            && is_fresh
            && value.has_one_use()
        {
            self.body.ops.pop();
            return Ok(Test { relation, width, operands });
        }
        Ok(Test {
            relation: Relation::NotEqual,
            width: Width::Half,
            operands: [flag, Operand::ZERO],
        })
    }

    fn switch(&mut self, block: Block<'a>, switch: Operation<'a>) -> Result<()> {
        let value = self.scalar(switch.operand(0))?;
        // An edge that sets phis gets a label of its own.
        let (mut labels, mut detours) = (HashMap::default(), Vec::new());
        for successor in block.successors() {
            let entrance = self.entrance(successor)?;
            labels.entry(successor).or_insert_with(|| {
                let detour = (!entrance.phis.is_empty()).then(|| self.body.label());
                detours.extend(detour.map(|label| (label, successor)));
                detour.unwrap_or(entrance.label)
            });
        }
        let mut destinations = block.successors().map(|successor| labels[&successor]);
        let otherwise = destinations.next().ok_or(Declined("a switch with no default"))?;
        let mut cases = Vec::new();
        for (case, label) in switch.cases().zip(destinations) {
            cases.push((self.output.constant(case)?.offset as u64, label));
        }
        cases.sort_unstable_by_key(|case| case.0);
        self.search(value, &cases, otherwise);
        detours.into_iter().try_for_each(|(label, successor)| {
            self.push(Op::Label(label));
            self.edge(block, successor)
        })
    }

    fn search(&mut self, value: Operand, cases: &[(u64, Label)], otherwise: Label) {
        let test = |relation, x, y| Test {
            relation,
            width: Width::Full,
            operands: [x, Operand::constant(y)],
        };
        if cases.len() < FEW_CASES {
            let tries =
                cases.iter().map(|&(case, to)| Op::JumpIf(test(Relation::Equal, value, case), to));
            return self.body.ops.extend(tries.chain([Op::Jump(otherwise)]));
        }
        let (first, last) = (cases[0].0, cases[cases.len() - 1].0);
        if last - first < SPARSEST_TABLE * cases.len() as u64 {
            let mut table = vec![otherwise; (last - first) as usize + 1];
            cases.iter().for_each(|&(case, label)| table[(case - first) as usize] = label);
            let index = self.body.with(Binary::Add, value, first.wrapping_neg());
            self.push(Op::JumpIf(
                test(Relation::AtLeast(Unsigned), index, table.len() as u64),
                otherwise,
            ));
            return self.push(Op::JumpAmong(index, table.into()));
        }
        let ((lower, upper), to_upper) = (cases.split_at(cases.len() / 2), self.body.label());
        self.push(Op::JumpIf(test(Relation::AtLeast(Unsigned), value, upper[0].0), to_upper));
        self.search(value, lower, otherwise);
        self.push(Op::Label(to_upper));
        self.search(value, upper, otherwise);
    }
}
