//! The process's blocks, and where the copies of each lie.

use std::alloc::Layout;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ptr::{self, NonNull};

use orc_core::fork::{Guard, Lock};
use orc_core::{ExecutorError, Extent, ThreadLocalBlock};

use super::modules::{self, Module};
use super::reserve::{Area, Reserve, Room};
use super::threads::Threads;
use super::{NotStatic, arch, hooks, newborn};
use crate::process::thread_locals::{HeapCopy, Invalid, layout_of};

/// Never held while calling the loader, whose own lock is held while constructors run.
static STATE: Lock<State> = Lock::new(State {
    blocks: Blocks { by_id: Vec::new(), free_ids: BinaryHeap::new() },
    host_blocks: BTreeMap::new(),
    threads: Threads::new(),
    reserve: None,
});

struct State {
    blocks: Blocks,
    /// Our number for each of the loader's.
    host_blocks: BTreeMap<usize, u32>,
    threads: Threads,
    /// Absent until a block is to become static.
    reserve: Option<Reserve>,
}

struct Blocks {
    by_id: Vec<Option<Block>>,
    /// The lowest is reused first, which keeps threads' tables short.
    free_ids: BinaryHeap<Reverse<u32>>,
}

enum Block {
    Jit(Variables),
    Host(Box<Module>),
}

/// The thread-local variables of one object.
struct Variables {
    /// Never empty.
    layout: Layout,
    image: Option<Box<[u8]>>,
    /// Its part of the reserve, from the moment that it starts to move there.
    room: Option<Room>,
    placement: Placement,
}

/// Decided for good by the first access or the first fixed offset, whichever comes first.
#[derive(Clone, Copy, PartialEq)]
enum Placement {
    Undecided,
    Heap,
    Static(i64),
}

impl Blocks {
    fn insert(&mut self, block: Block) -> u32 {
        let Reverse(id) = self.free_ids.pop().unwrap_or_else(|| {
            self.by_id.push(None);
            Reverse(self.by_id.len() as u32 - 1)
        });
        self.by_id[id as usize] = Some(block);
        id
    }

    fn remove(&mut self, id: u32) -> Option<Block> {
        self.free_ids.push(Reverse(id));
        self.by_id[id as usize].take()
    }

    fn get(&mut self, id: u32) -> Result<&mut Block, Invalid> {
        self.by_id.get_mut(id as usize).and_then(Option::as_mut).ok_or(Invalid::Block(id))
    }

    fn variables(&mut self, id: u32) -> Result<&mut Variables, Invalid> {
        match self.get(id)? {
            Block::Jit(variables) => Ok(variables),
            Block::Host(_) => Err(Invalid::Block(id)),
        }
    }
}

impl Block {
    fn fixed_offset(&self) -> Option<i64> {
        match self {
            Self::Jit(Variables { placement: Placement::Static(offset), .. }) => Some(*offset),
            Self::Jit(_) => None,
            Self::Host(module) => module.fixed_offset,
        }
    }
}

/// Owns a block.
pub(super) struct JitBlock(u32);

impl JitBlock {
    pub(super) fn new(extent: Extent) -> Result<Self, Invalid> {
        let layout = layout_of(extent)?;
        let block = Variables { layout, image: None, room: None, placement: Placement::Undecided };
        Ok(Self(STATE.lock().blocks.insert(Block::Jit(block))))
    }
}

impl ThreadLocalBlock for JitBlock {
    fn id(&self) -> u32 {
        self.0
    }

    fn set_image(&mut self, image: &[u8]) -> Result<(), ExecutorError> {
        let owned = image.into();
        let mut state = STATE.lock();
        let variables = state.blocks.variables(self.0)?;
        if image.len() > variables.layout.size() {
            return Err(
                Invalid::Image { image: image.len(), block: variables.layout.size() }.into()
            );
        }
        variables.image = Some(owned);
        if variables.room.is_none() {
            return Ok(());
        }
        state.set_template(self.0)?;
        settle(state).spread(self.0)
    }
}

impl Drop for JitBlock {
    fn drop(&mut self) {
        let mut state = STATE.lock();
        state.threads.forget(self.0);
        state.release_room(self.0);
        state.blocks.remove(self.0);
    }
}

/// The number of a host module's block.
pub(super) fn adopt(module: Module) -> u32 {
    let State { blocks, host_blocks, threads, .. } = &mut *STATE.lock();
    let Some(&id) = host_blocks.get(&module.id) else {
        return *host_blocks.entry(module.id).or_insert(blocks.insert(Block::Host(module.into())));
    };
    if let Ok(Block::Host(known)) = blocks.get(id)
        && known.unloads < module.unloads
    {
        // It may be another module under the same number, so every thread must ask again.
        **known = module;
        threads.forget(id);
    }
    id
}

/// The block's distance from the thread pointer, if it is static already.
pub(super) fn fixed_offset(id: u32) -> Result<Option<i64>, Invalid> {
    Ok(STATE.lock().blocks.get(id)?.fixed_offset())
}

/// Finds or makes this thread's copy of a block, and enters it in the thread's table.
pub(super) fn this_threads_copy(id: u32) -> Option<NonNull<u8>> {
    if !Threads::knows_current() {
        hooks::watch_this_thread();
    }
    let mut state = STATE.lock();
    let State { blocks, threads, .. } = &mut *state;
    let thread = threads.current();
    if let Some(copy) = thread.copy(id) {
        return Some(copy);
    }
    let block = blocks.get(id).ok()?;
    if let Some(offset) = block.fixed_offset() {
        let copy = arch::thread_pointer().wrapping_add_signed(offset as isize);
        return Some(thread.enter(id, NonNull::new(ptr::with_exposed_provenance_mut(copy))?));
    }
    match block {
        Block::Jit(variables) => {
            variables.placement = Placement::Heap;
            let image = variables.image.as_deref().unwrap_or_default();
            Some(thread.own(id, HeapCopy::new(variables.layout, image)?))
        }
        Block::Host(module) => {
            let module = module.id;
            drop(state);
            // SAFETY: code that uses a library's variable keeps the library loaded.
            let copy = unsafe { modules::this_threads_copy(module) }?;
            Some(STATE.lock().threads.current().enter(id, copy))
        }
    }
}

/// Arranges for this thread's copies to be freed when it is gone.
pub(super) fn thread_ends() {
    STATE.lock().threads.current_ends();
}

/// Moves a block into the reserve, and returns its distance from the thread pointer.
///
/// The lock is released on the way, and meanwhile others may touch the block or move it too. So
/// each round looks afresh at what is left to do.
pub(super) fn make_static(id: u32) -> Result<i64, ExecutorError> {
    let mut has_settled = false;
    let mut guard = STATE.lock();
    loop {
        let state = &mut *guard;
        let block = state.blocks.get(id)?;
        if let Some(offset) = block.fixed_offset() {
            return Ok(offset);
        }
        let variables = match block {
            Block::Host(module) => {
                return Err(NotStatic::DynamicLibrary(module.path.clone()).into());
            }
            Block::Jit(variables) => variables,
        };
        if variables.placement == Placement::Heap {
            state.release_room(id);
            return Err(NotStatic::InUse.into());
        }

        match (&mut state.reserve, &variables.room) {
            (None, _) => {
                drop(guard);
                let reserve = Reserve::find()?;
                guard = STATE.lock();
                guard.reserve.get_or_insert(reserve);
            }
            (Some(reserve), None) => match reserve.allocate(variables.layout) {
                Ok(room) => {
                    variables.room = Some(room);
                    state.set_template(id).inspect_err(|_| state.release_room(id))?;
                }
                Err(_) if reserve.can_grow => {
                    let layout = variables.layout;
                    drop(guard);
                    let area = Area::from_surplus(layout)?;
                    guard = STATE.lock();
                    if let Some(reserve) = &mut guard.reserve {
                        reserve.add(area);
                    }
                }
                Err(reason) => return Err(reason.into()),
            },
            (Some(_), Some(_)) if !has_settled => {
                guard = settle(guard);
                has_settled = true;
            }
            (Some(_), Some(room)) => {
                variables.placement = Placement::Static(room.offset);
                state.spread(id)?;
            }
        }
    }
}

/// Waits, without the lock, until no thread can be left with a template from before this call.
fn settle(state: Guard<'static, State>) -> Guard<'static, State> {
    let Some(&Reserve { threads, changes, settled, .. }) = state.reserve.as_ref() else {
        return state;
    };
    if settled == changes {
        return state;
    }
    drop(state);
    newborn::wait_until_listed(threads);
    let mut state = STATE.lock();
    if let Some(reserve) = &mut state.reserve {
        reserve.settled = reserve.settled.max(changes);
    }
    state
}

impl State {
    /// Gives future threads the block's image, once it has both an image and room.
    fn set_template(&mut self, id: u32) -> Result<(), ExecutorError> {
        if let Variables { room: Some(room), image: Some(image), .. } = self.blocks.variables(id)?
            && let Some(reserve) = &mut self.reserve
        {
            reserve.set_template(room, image)?;
        }
        Ok(())
    }

    /// Gives existing threads the block's image, once it has both an image and room.
    fn spread(&mut self, id: u32) -> Result<(), ExecutorError> {
        if let Variables { room: Some(room), image: Some(_), .. } = self.blocks.variables(id)?
            && let Some(reserve) = &self.reserve
        {
            reserve.spread(room);
        }
        Ok(())
    }

    fn release_room(&mut self, id: u32) {
        if let Some(room) = self.blocks.variables(id).ok().and_then(|block| block.room.take())
            && let Some(reserve) = &mut self.reserve
        {
            reserve.release(room);
        }
    }
}
