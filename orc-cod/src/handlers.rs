//! Keeping a module's exit handlers in one list.
//!
//! A linker gives each object a list of its own, which runs, newest first, when the object is freed.
//! So every piece registers through functions of the principal, and the order is the whole module's.

use orc_core::{Declaration, Flags};
use orc_layers::extract::{Entry, Linkage, Outline};

use crate::names::Tag;

const PLAIN: &[u8] = b"atexit";
const WITH_HANDLE: &[u8] = b"__cxa_atexit";

/// Whether it is a function that registers exit handlers, and so is known by a promoted name.
pub(crate) fn is_registrar(entry: &Entry) -> bool {
    entry.linkage == Linkage::Declared && [PLAIN, WITH_HANDLE].contains(&&*entry.name)
}

/// The symbols that [`forwarders`] defines.
pub(crate) fn declarations(outline: &Outline, tag: &Tag) -> impl Iterator<Item = Declaration> {
    let registrars = outline.ids().filter(|&id| is_registrar(&outline[id]));
    registrars.map(|id| Declaration::new(tag.symbol(outline, id), Flags::CALLABLE))
}

/// IR text for the principal piece.
pub(crate) fn forwarders(outline: &Outline, tag: &Tag) -> String {
    let forwarder = |id| {
        let entry = &outline[id];
        let [real, ours] = [&entry.symbol, &tag.symbol(outline, id)]
            .map(|symbol| format!(r#"@"{}""#, symbol.as_bytes().escape_ascii()));
        if *entry.name == *PLAIN {
            return format!(
                "declare i32 {real}(ptr)
                 define i32 {ours}(ptr %handler) {{
                   %status = call i32 {real}(ptr %handler)
                   ret i32 %status
                 }}\n"
            );
        }
        format!(
            "@__dso_handle = external global i8
             declare i32 {real}(ptr, ptr, ptr)
             define i32 {ours}(ptr %handler, ptr %argument, ptr %theirs) {{
               %status = call i32 {real}(ptr %handler, ptr %argument, ptr @__dso_handle)
               ret i32 %status
             }}\n"
        )
    };
    outline.ids().filter(|&id| is_registrar(&outline[id])).map(forwarder).collect()
}
