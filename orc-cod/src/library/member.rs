//! One module of a library, with the indexes that keep a closure from reading all of it.

use std::sync::OnceLock;

use foldhash::HashMap;
use orc_core::{Name, Result};
use orc_layers::Module;
use orc_layers::extract::{DebugInfo, GlobalId, GlobalKind, Linkage, Note, NoteId, NoteKind};

use crate::anatomy::is_defined;
use crate::source::Source;

/// On these, variables in [`SCRATCH_SPACE`] last for one launch of a kernel.
const GPUS: [&str; 3] = ["nvptx", "amdgcn", "spir"];
const SCRATCH_SPACE: u32 = 3;

pub(crate) struct Member {
    pub(crate) source: Source,
    pub(crate) notes: Vec<Note>,
    /// The notes by their first subject, and under `None` the metadata about no global.
    by_subject: HashMap<Option<GlobalId>, Vec<NoteId>>,
    /// The members of each COMDAT group, by its leader.
    groups: HashMap<GlobalId, Vec<GlobalId>>,
    /// Made only for a module with assembly.
    by_symbol: OnceLock<HashMap<Name, GlobalId>>,
}

impl Member {
    pub(super) fn new(module: &mut Module, debug_info: DebugInfo) -> Result<Self> {
        let source = Source::new(module, debug_info)?;
        let notes = source.lease().reader()?.notes()?;
        let mut by_subject = HashMap::<_, Vec<_>>::default();
        for note in &notes {
            let subject = note.subjects.first().copied();
            if note.kind != NoteKind::Initializer
                && (subject.is_some() || note.kind == NoteKind::Metadata)
            {
                by_subject.entry(subject).or_default().push(note.id);
            }
        }
        let mut member = Self {
            source,
            notes,
            by_subject,
            groups: HashMap::default(),
            by_symbol: OnceLock::new(),
        };
        for id in member.source.outline.ids() {
            if let Some(leader) = member.leader(id) {
                member.groups.entry(leader).or_default().push(id);
            }
        }
        Ok(member)
    }

    /// An alias is in the group of its function.
    fn leader(&self, id: GlobalId) -> Option<GlobalId> {
        let outline = &self.source.outline;
        match outline[id].kind {
            GlobalKind::Alias { of: Some(function) } => outline[function].leader,
            _ => outline[id].leader,
        }
    }

    /// The leader and the members of the COMDAT group that `id` is in.
    pub(crate) fn group(&self, id: GlobalId) -> Option<(GlobalId, &[GlobalId])> {
        self.leader(id).map(|leader| (leader, &*self.groups[&leader]))
    }

    /// The notes whose first subject is `subject`, other than constructors and destructors.
    pub(crate) fn notes_on(&self, subject: Option<GlobalId>) -> impl Iterator<Item = &Note> {
        self.by_subject.get(&subject).into_iter().flatten().map(|id| &self.notes[id.index()])
    }

    /// The definitions that `assembly` may mention.
    pub(crate) fn named_in(&self, assembly: &[u8]) -> Vec<GlobalId> {
        if assembly.is_empty() {
            return Vec::new();
        }
        let outline = &self.source.outline;
        let by_symbol = self.by_symbol.get().unwrap_or_else(|| {
            let defined = outline.ids().filter(|&id| is_defined(&outline[id]));
            let table = defined.map(|id| (outline[id].symbol.clone(), id)).collect();
            self.by_symbol.get_or_init(|| table)
        });
        let is_part_of_word =
            |byte: &u8| byte.is_ascii_alphanumeric() || b"_.".contains(byte) || !byte.is_ascii();
        let words = assembly.split(|byte| !is_part_of_word(byte)).filter(|word| !word.is_empty());
        // Mach-O's assembly has an underscore before each name.
        let is_mach_o = outline.triple.contains("-apple-");
        let words = words.map(|word| word.strip_prefix(b"_").filter(|_| is_mach_o).unwrap_or(word));
        words.filter_map(|word| by_symbol.get(&Name::new(word)).copied()).collect()
    }

    /// Whether `id` is a variable, or an alias of one, that a copy would split in two.
    pub(crate) fn is_state(&self, mut id: GlobalId) -> Result<bool> {
        let outline = &self.source.outline;
        // Bounded, because a cycle of aliases is refused only when it is verified.
        for _ in outline.ids() {
            let entry = &outline[id];
            match entry.kind {
                GlobalKind::Variable if entry.linkage != Linkage::Reserved => {
                    let is_scratch = entry.address_space == SCRATCH_SPACE
                        && GPUS.iter().any(|gpu| outline.triple.starts_with(gpu));
                    // A table of labels is of no use without the very function that has them.
                    return Ok(!is_scratch && self.source.lease().contents(id)?.ties.is_empty());
                }
                GlobalKind::Alias { of: None } => {
                    let Some(&base) = self.source.lease().contents(id)?.references.first() else {
                        break;
                    };
                    id = base;
                }
                _ => break,
            }
        }
        Ok(false)
    }
}
