//! Where a module can be cut.
//!
//! One piece, the *principal*, holds the variables, the module-level assembly and the tables of
//! constructors. It alone is sure to be compiled, and so it also holds every function that a stub
//! could not stand for.

use foldhash::HashSet;
use orc_core::{Declaration, Name, Result, Set};
use orc_layers::extract::{Entry, GlobalId, GlobalKind, Linkage, Outline};

use crate::groups::Groups;
use crate::lease::Lease;

/// The most that the address of a stub can be relied on for.
const STUB_ALIGNMENT: u32 = 4;

/// The fewest instructions of an [interpreter](crate::worn).
const INTERPRETER: usize = 2000;
/// Each that readers may forget can cost another reader, which reads them all.
const MOST_INTERPRETERS: usize = 4;

/// Assembly with one of these gives names a meaning for the rest of its own object.
const SCOPED_DIRECTIVES: [&str; 8] =
    [".symver", ".macro", ".set", ".equ", ".weakref", ".include", ".lcomm", ".local"];

pub(crate) struct Anatomy {
    /// What cannot be separated. Labels that only functions hold are found when those are read.
    pub(crate) groups: Groups,
    is_principal: Vec<bool>,
    /// The local symbols that assembly may mention by their own names.
    pub(crate) named_in_assembly: HashSet<GlobalId>,
}

pub(crate) fn is_defined(entry: &Entry) -> bool {
    !matches!(entry.linkage, Linkage::Declared | Linkage::Template)
}

/// Whether it is a function, or has the address of one.
pub(crate) fn is_function(entry: &Entry) -> bool {
    matches!(entry.kind, GlobalKind::Function | GlobalKind::Alias { of: Some(_) })
}

/// Whether the module must stay one object, given the `symbols` that it is to define.
pub(crate) fn is_indivisible(outline: &Outline, symbols: &[Declaration]) -> bool {
    // The bounds of a section are those of one dylib, and a suffix would spoil a version.
    let is_bound_up = |entry: &Entry| {
        Set::readers_of_bound(&entry.name).is_some()
            || (is_defined(entry) && entry.name.contains(&b'@'))
    };
    let assembly = String::from_utf8_lossy(&outline.assembly);
    let is_private_label = |label: &str| {
        !label.starts_with(|first: char| first.is_ascii_digit() || first == '%')
            && !label.starts_with(".L")
            && !symbols.iter().any(|symbol| symbol.name == Name::new(label))
    };
    let mut words =
        assembly.split_inclusive(':').flat_map(|part| part.split([' ', '\t', '\n', ';']));
    outline.is_whole
        || outline.entries.iter().any(is_bound_up)
        || words.any(|word| {
            SCOPED_DIRECTIVES.contains(&word)
                || word.strip_suffix(':').is_some_and(is_private_label)
        })
}

impl Anatomy {
    /// Reads no function but those of the principal piece, and those that opening has read.
    pub(crate) fn of(lease: &Lease<'_>) -> Result<Self> {
        let outline = &lease.source.outline;
        let mut anatomy = Self {
            groups: Groups::new(outline),
            is_principal: vec![false; outline.entries.len()],
            named_in_assembly: HashSet::default(),
        };
        let assembly = String::from_utf8_lossy(&outline.assembly);
        let words: HashSet<_> =
            assembly.split(|c: char| !c.is_alphanumeric() && !"_.".contains(c)).collect();
        let (mut anchored, mut interpreters) = (Vec::new(), Vec::new());
        for id in outline.ids().filter(|&id| is_defined(&outline[id])) {
            let entry = &outline[id];
            anatomy.groups.join(id, entry.leader.unwrap_or(id));
            let is_local = entry.linkage == Linkage::Local;
            if str::from_utf8(entry.symbol.as_bytes()).is_ok_and(|name| words.contains(name)) {
                anatomy.named_in_assembly.extend(is_local.then_some(id));
                anchored.push(id);
            }
            if entry.kind == GlobalKind::Function {
                anchored.extend(needs_own_address(entry).then_some(id));
                continue;
            }
            let contents = lease.contents(id)?;
            contents.ties.iter().for_each(|&function| anatomy.groups.join(id, function));
            if interpreters.len() < MOST_INTERPRETERS {
                interpreters.extend(interpreter_of(lease, id)?.map(|function| [id, function]));
            }
            let defined = contents.references.iter().filter(|&&it| is_defined(&outline[it]));
            match (entry.kind, &*entry.name) {
                (GlobalKind::Alias { .. } | GlobalKind::Indirect, _) => {
                    defined.for_each(|&target| anatomy.groups.join(id, target));
                }
                (_, b"llvm.used" | b"llvm.compiler.used") => {
                    let locals = defined.filter(|&&used| outline[used].linkage == Linkage::Local);
                    anatomy.named_in_assembly.extend(locals.clone());
                    anchored.extend(locals);
                }
                // These are about to run, or will when LLVM may no longer be able to.
                (_, b"llvm.global_ctors" | b"llvm.global_dtors") => anchored.extend(defined),
                _ => {}
            }
            let is_table_of_labels =
                is_local && !contents.ties.is_empty() && entry.section.is_empty();
            anchored.extend((!is_function(entry) && !is_table_of_labels).then_some(id));
        }
        lease.source.set_interpreters(interpreters.into_flattened());
        anatomy.anchor(lease, anchored)?;
        Ok(anatomy)
    }

    /// Puts `globals` in the principal piece, with all that must then be there too.
    pub(crate) fn anchor(&mut self, lease: &Lease<'_>, mut globals: Vec<GlobalId>) -> Result<()> {
        let outline = &lease.source.outline;
        while let Some(id) = globals.pop() {
            if self.is_principal(id) || !is_defined(&outline[id]) {
                continue;
            }
            for member in self.groups.members(id) {
                self.is_principal[member.index()] = true;
                let contents = lease.contents(member)?;
                globals.extend(&contents.ties);
                globals
                    .extend(contents.references.iter().filter(|&&it| !is_function(&outline[it])));
            }
        }
        Ok(())
    }

    pub(crate) fn is_principal(&self, id: GlobalId) -> bool {
        self.is_principal[id.index()]
    }
}

/// The large function whose labels `table` holds, if neither shares any with a third.
fn interpreter_of(lease: &Lease<'_>, table: GlobalId) -> Result<Option<GlobalId>> {
    let kind = lease.source.outline[table].kind;
    let (GlobalKind::Constant | GlobalKind::Variable, &[function]) =
        (kind, &*lease.contents(table)?.ties)
    else {
        return Ok(None);
    };
    let contents = lease.contents(function)?;
    let is_alone = contents.ties.iter().all(|id| [table, function].contains(id));
    Ok((is_alone && contents.instructions >= INTERPRETER).then_some(function))
}

fn needs_own_address(function: &Entry) -> bool {
    let is_plain_text = function.section.is_empty()
        || [&b".text"[..], b"__TEXT,"].iter().any(|text| function.section.starts_with(text));
    function.has_prefix || function.alignment > STUB_ALIGNMENT || !is_plain_text
}
