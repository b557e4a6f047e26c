//! A module that is compiled all at once, as one entry of a cache.
//!
//! The entry holds the objects, and their [`Layout`] if there are several. Its key leaves out the
//! number of threads, so that machines of any size share it.

use std::sync::Arc;

use orc_core::fork::Lock;
use orc_core::{Bytes, Cost, Name, Object, Responsibility, Result};
use orc_layers::Module;
use orc_layers::cache::{CacheLayer, Compiled, Entry, Key};
use orc_layers::extract::DebugInfo;

use crate::SplitOptions;
use crate::layout::Layout;

/// Tells apart builds that have one version number, and may cut or name pieces differently.
pub(crate) const SOURCE_DIGEST: &str = env!("SOURCE_DIGEST");

/// Where the entry of a module is, or is to be.
pub(crate) struct Recording {
    layer: Arc<CacheLayer>,
    key: Key,
    /// Those that have been compiled so far, with their places.
    objects: Lock<Vec<(usize, Bytes)>>,
}

impl Recording {
    /// There is none if `layer` cannot say what its code depends on.
    pub(crate) fn new(
        layer: &Arc<CacheLayer>,
        module: &mut Module,
        options: &SplitOptions,
    ) -> Result<Option<Self>> {
        Ok(layer.key_for(module)?.map(|module| Self {
            layer: Arc::clone(layer),
            key: Key::of(&(
                "eager",
                SOURCE_DIGEST,
                module,
                options.inlining,
                options.debug_info == DebugInfo::Keep,
            )),
            objects: Lock::default(),
        }))
    }

    pub(crate) fn find(&self) -> Option<Entry<Option<Layout>>> {
        let entry: Entry<Option<Layout>> = self.layer.cache().get(&self.key)?;
        (entry.objects.len() == piece_count(entry.note.as_ref())).then_some(entry)
    }

    /// Links the objects of `entry`. Gives `all` back if another module has the entry's tag.
    pub(crate) fn replay(
        &self,
        mut all: Responsibility,
        name: &Name,
        entry: Entry<Option<Layout>>,
    ) -> Option<Responsibility> {
        let layer = Arc::clone(&self.layer);
        let objects: Arc<[_]> = entry.objects.into_iter().map(|it| Object::new(name, it)).collect();
        let link = move |index: usize, part| layer.link(part, Ok(objects[index].clone()));
        let Some(layout) = entry.note else {
            link(0, all);
            return None;
        };
        if all.claim(layout.promoted.iter().cloned().chain([layout.tag.reservation()])).is_err() {
            return Some(all);
        }
        // An error means that the symbols have failed, and that their lookups have been told.
        let _ = layout.hand_out(all, Cost::Light, link);
        None
    }

    /// Compiles a piece, or with no `layout` the whole module, and links it if it is wanted. The
    /// last piece writes the entry, before it is linked and the program can end the process.
    pub(crate) fn emit(
        &self,
        layout: Option<&Layout>,
        (index, piece): (usize, Result<Module>),
        responsibility: Option<Responsibility>,
    ) {
        let compiled = piece.and_then(|piece| self.layer.compile(piece));
        if let Ok(Compiled { object, can_be_kept: true, .. }) = &compiled {
            let mut objects = self.objects.lock();
            objects.push((index, object.bytes().clone()));
            if objects.len() == piece_count(layout) {
                let mut all = std::mem::take(&mut *objects);
                drop(objects);
                all.sort_unstable_by_key(|(index, _)| *index);
                let all: Vec<_> = all.into_iter().map(|(_, bytes)| bytes).collect();
                self.layer.cache().put(&self.key, &layout, &all);
            }
        }
        if let Some(responsibility) = responsibility {
            self.layer.link(responsibility, compiled.map(|compiled| compiled.object));
        }
    }
}

fn piece_count(layout: Option<&Layout>) -> usize {
    1 + layout.map_or(0, |layout| layout.symbols.len())
}
