//! Gives each temporary one home for life, in a single pass.
//!
//! Time runs along the list of steps, at two ticks each: a step reads at the first, and writes at
//! the second. A temporary lives from its first mention to its last, and to the end of any loop
//! that it is mentioned in and was born before.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::ops::{Body, Op, Temp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Home {
    /// One of those that calls do not preserve.
    Register(u8),
    /// A word of the frame.
    Slot(u32),
}

pub(super) struct Homes {
    of_temps: Vec<Home>,
    pub(super) slots: u32,
}

#[derive(Clone, Copy)]
struct Span {
    start: usize,
    end: usize,
}

impl Homes {
    /// A temporary gets one of `registers` only if it has nothing to do with a call but to be its
    /// result. So arguments can be moved into place in any order.
    pub(super) fn assign(body: &Body, registers: u8) -> Self {
        let (lives, births) = lives(body);
        let is_call = |op: &Op| matches!(op, Op::Call(_) | Op::Enter { .. });
        let calls = body.ops.iter().enumerate().filter(|(_, op)| is_call(op));
        let mut calls = calls.map(|(step, _)| 2 * step).peekable();

        let mut homes = Self { of_temps: vec![Home::Slot(0); lives.len()], slots: 0 };
        let mut free_registers: Vec<_> = (0..registers).rev().map(Home::Register).collect();
        let mut free_slots = Vec::new();
        let mut taken = BinaryHeap::new();
        for temp in births {
            let Some(Span { start, end }) = lives[temp.0 as usize] else { continue };
            while let Some(&Reverse((until, home))) = taken.peek()
                && until < start
            {
                taken.pop();
                let is_slot = matches!(home, Home::Slot(_));
                if is_slot { &mut free_slots } else { &mut free_registers }.push(home);
            }
            while calls.next_if(|&call| call < start).is_some() {}
            let meets_call = calls.peek().is_some_and(|&call| call <= end);
            let register = free_registers.pop_if(|_| !meets_call);
            let home = register.or_else(|| free_slots.pop()).unwrap_or_else(|| {
                homes.slots += 1;
                Home::Slot(homes.slots - 1)
            });
            homes.of_temps[temp.0 as usize] = home;
            taken.push(Reverse((end, home)));
        }
        homes
    }

    pub(super) fn of(&self, temp: Temp) -> Home {
        self.of_temps[temp.0 as usize]
    }
}

/// The life of each temporary, and the order in which they are born.
fn lives(body: &Body) -> (Vec<Option<Span>>, Vec<Temp>) {
    let mut lives = vec![None; body.temps as usize];
    let mut births = Vec::with_capacity(lives.len());
    let mut loops = loops(body);
    let mut open: Vec<Span> = Vec::new();
    for (step, op) in body.ops.iter().enumerate() {
        let now = 2 * step;
        while open.pop_if(|innermost| innermost.end < now).is_some() {}
        open.extend(loops.pop_if(|next| next.start == now));
        let mut mention = |temp: Temp, tick| {
            let life = lives[temp.0 as usize].get_or_insert_with(|| {
                births.push(temp);
                Span { start: tick, end: tick }
            });
            let entered_since = &open[open.partition_point(|it| it.start <= life.start)..];
            life.end = life.end.max(entered_since.first().map_or(tick, |outermost| outermost.end));
        };
        op.for_each_read(|temp| mention(temp, now));
        // Parameters arrive in the registers that temporaries live in.
        let written = if matches!(op, Op::Enter { .. }) { now } else { now + 1 };
        op.for_each_written(|temp| mention(temp, written));
    }
    (lives, births)
}

/// The spans of backward jumps, grown until they nest. The one that starts first is last.
fn loops(body: &Body) -> Vec<Span> {
    let mut last_jumps = vec![0; body.labels as usize];
    for (step, op) in body.ops.iter().enumerate() {
        op.destinations().iter().for_each(|label| last_jumps[label.0 as usize] = step);
    }
    let (mut loops, mut outermost) = (Vec::new(), Vec::<Span>::new());
    for (step, op) in body.ops.iter().enumerate().rev() {
        let Op::Label(label) = op else { continue };
        let last_jump = last_jumps[label.0 as usize];
        if last_jump > step {
            let mut span = Span { start: 2 * step, end: 2 * last_jump + 1 };
            while let Some(inner) = outermost.pop_if(|later| later.start <= span.end) {
                span.end = span.end.max(inner.end);
            }
            outermost.push(span);
            loops.push(span);
        }
    }
    loops
}
