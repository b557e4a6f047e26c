//! Relocated bytes against those of `ld64.lld`.

use std::collections::HashMap;

use object::{Object, ObjectSection, ObjectSymbol};
use orc_jit::Address;
use orc_jit::orc_link::{Link, Stage};

use crate::platform::Platform;

crate::for_each_platform! {
    linking: relocated_bytes_agree;
    running: ;
}

const TEXT: &str = "__TEXT,__text";
const DESCRIPTORS: &str = "__DATA,__thread_vars";

/// Both linkers get the same layout, but for a constant distance: a hook moves each of our symbols
/// to where the other linker has it.
fn relocated_bytes_agree(platform: Platform) {
    for level in ["-O0", "-O2"] {
        let fixture = platform.build(
            "//- elsewhere.c
             int elsewhere[9] = {1};
             int function_elsewhere(int x) { return x; }
             void _tlv_bootstrap(void) {}",
            &format!(
                "$CC {level} -fno-common -c relocations.c elsewhere.c
                 ld64.lld-22 -arch $ARCH -platform_version macos 13 13 -no_fixup_chains \
                     -ignore_optimization_hints --no-deduplicate-strings -sectalign __TEXT __text 1000 \
                     -e _load relocations.o elsewhere.o -o linked"
            ),
        );
        let linked = fixture.read("linked");
        let linked = object::File::parse(&*linked).unwrap();
        let name_of = |section: &object::Section<'_, '_>| {
            format!("{},{}", section.segment_name().unwrap().unwrap(), section.name().unwrap())
        };
        let sections: HashMap<_, _> = linked.sections().map(|it| (name_of(&it), it)).collect();
        let symbols = linked.symbols().map(|it| {
            let name = it.name().unwrap();
            (name.strip_prefix('_').unwrap_or(name).to_owned(), it.address())
        });
        let starts = sections.iter().map(|(name, section)| (name.clone(), section.address()));
        let addresses: HashMap<_, _> = symbols.chain(starts).collect();

        let (sender, receiver) = std::sync::mpsc::channel();
        let ours = platform.link(fixture.read("relocations.o"), "load", move |stage, link| {
            let text = link.section_named(TEXT).unwrap();
            match stage {
                Stage::BeforeLayout => link.align_section(text.id(), 0x1000)?,
                Stage::AfterAllocation => {
                    let slide = text.address().unwrap().get().wrapping_sub(addresses[TEXT]);
                    sender.send(slide)?;
                    move_symbols(link, &addresses, slide);
                }
                _ => {}
            }
            Ok(())
        });
        let (ours, slide) = (ours.unwrap(), receiver.recv().unwrap());

        for name in [TEXT, "__DATA,__data"] {
            let (_, ours) = ours.iter().find(|section| section.0 == name).unwrap();
            let mut theirs = sections[name].data().unwrap()[..ours.len()].to_vec();
            // The other linker's pointers are those for an image that starts at 4 GiB.
            for word in theirs.as_chunks_mut().0.iter_mut().filter(|_| name != TEXT) {
                let value = u64::from_le_bytes(*word);
                if value >> 24 == 0x100 {
                    *word = value.wrapping_add(slide).to_le_bytes();
                }
            }
            assert_eq!(*ours, theirs, "{name} at {level}");
        }
    }
}

fn move_symbols(link: &mut Link, addresses: &HashMap<String, u64>, slide: u64) {
    let moves = link.symbols().filter_map(|symbol| {
        let address = match symbol.section().map(|id| link.section(id)) {
            Some(section) => {
                // The other linker pools constants, of which the program has one.
                let name = str::from_utf8(section.name()).unwrap().replace("literal8", "literals");
                let offset = symbol.value()?.address()?.get() - section.address()?.get();
                // Our descriptors have two words, and Darwin's three.
                addresses.get(&name)? + if name == DESCRIPTORS { offset / 2 * 3 } else { offset }
            }
            None => *addresses.get(str::from_utf8(symbol.name()).unwrap())?,
        };
        Some((symbol.id(), Address::new(address.wrapping_add(slide))))
    });
    for (symbol, address) in moves.collect::<Vec<_>>() {
        link.bind(symbol, address.into()).unwrap();
    }
}
