//! Static libraries.

use std::borrow::Cow;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use object::read::archive::{ArchiveFile, ArchiveMember};
use orc_core::{Cost, Error, Generation, Generator, Interface, Linker, Name, Object, Result, Unit};

use crate::{LinkError, format};

/// Turns a member of an archive into a unit. Any [`Linker`] is one, in an [`Arc`].
pub trait MemberLoader: Send + Sync + 'static {
    /// What `member` defines, and the unit that produces it.
    fn load(&self, member: Object) -> Result<(Interface, Box<dyn Unit>)>;
}

impl MemberLoader for Arc<dyn Linker> {
    fn load(&self, member: Object) -> Result<(Interface, Box<dyn Unit>)> {
        Arc::clone(self).unit(member)
    }
}

/// A static library, thin or not, and which member defines what.
pub struct Archive {
    name: Name,
    members: Vec<Member>,
    /// The first member that defines each name.
    index: HashMap<Bytes, usize>,
}

struct Member {
    name: Bytes,
    source: Source,
    /// Its first bytes, if the index lists it.
    magic: Option<[u8; 4]>,
}

enum Source {
    Inside(Bytes),
    File(PathBuf),
}

impl Source {
    /// A member that cannot be read is reported when it is needed.
    fn magic(&self) -> Option<[u8; 4]> {
        match self {
            Self::Inside(bytes) => bytes.first_chunk().copied(),
            Self::File(path) if path.is_file() => {
                let mut magic = [0; 4];
                std::fs::File::open(path).ok()?.read_exact(&mut magic).ok().map(|()| magic)
            }
            Self::File(_) => None,
        }
    }
}

/// A thin archive can name anything, and reading a pipe or a device might never end.
fn read_regular(path: &Path) -> std::io::Result<Vec<u8>> {
    if !path.metadata()?.is_file() {
        return Err(std::io::Error::other("not a regular file"));
    }
    std::fs::read(path)
}

impl Archive {
    /// Reads the directory of the archive whose contents are `bytes`. Errors name `path`, and the
    /// members of a thin archive are found relative to it.
    pub fn parse(path: impl AsRef<Path>, bytes: impl Into<Bytes>) -> Result<Self> {
        let name = Name::new(path.as_ref().as_os_str().as_encoded_bytes());
        Self::read(name.clone(), path.as_ref(), &bytes.into())
            .map_err(|cause| Error::failed(name, cause))
    }

    fn read(name: Name, path: &Path, bytes: &Bytes) -> Result<Self, LinkError> {
        let file = ArchiveFile::parse(&**bytes)?;
        let identity =
            |member: &ArchiveMember<'_>| member.header().map(|h| std::ptr::from_ref(h).addr());
        let (mut members, mut numbers) = (Vec::new(), HashMap::default());
        for member in file.members() {
            let member = member?;
            let source = if member.is_thin() {
                Source::File(path.parent().unwrap_or(path).join(&*member.decoded_name()?))
            } else {
                Source::Inside(bytes.slice_ref(member.data(&**bytes)?))
            };
            numbers.insert(identity(&member), members.len());
            members.push(Member { name: bytes.slice_ref(member.name()), source, magic: None });
        }
        let mut index = HashMap::default();
        for symbol in file.symbols()?.into_iter().flatten() {
            let symbol = symbol?;
            let &number = (numbers.get(&identity(&file.member(symbol.offset())?)))
                .ok_or_else(|| LinkError::malformed("the index refers to no member"))?;
            let Member { source, magic, .. } = &mut members[number];
            let magic = *magic.get_or_insert_with(|| source.magic().unwrap_or_default());
            let name = match format::indexed_name(symbol.name(), magic) {
                Cow::Borrowed(name) => bytes.slice_ref(name),
                Cow::Owned(name) => name.into(),
            };
            index.entry(name).or_insert(number);
        }
        Ok(Self { name, members, index })
    }

    /// Every member, named as in `library.a(member.o)`.
    pub fn members(&self) -> impl Iterator<Item = Result<Object>> {
        (0..self.members.len()).map(|number| self.member(number))
    }

    /// The member of this number, counting from zero.
    ///
    /// # Panics
    ///
    /// If there are not that many.
    pub fn member(&self, number: usize) -> Result<Object> {
        let Member { name, source, .. } = &self.members[number];
        let bytes = match source {
            Source::Inside(bytes) => bytes.clone(),
            Source::File(path) => read_regular(path).map(Bytes::from).map_err(|cause| {
                Error::failed(&self.name, LinkError::Member { path: path.clone(), cause })
            })?,
        };
        Ok(Object::new(Name::new([self.name.as_bytes(), b"(", name, b")"].concat()), bytes))
    }

    /// Adds the members that `ar` left out of the index: all of them if it made none, and bitcode
    /// if it could not read that. What is no object defines nothing.
    fn complete_index(&mut self, loader: &dyn MemberLoader) -> Result<()> {
        let has_index = !self.index.is_empty();
        for number in (0..self.members.len()).filter(|&number| self.members[number].magic.is_none())
        {
            let interface = match self.member(number).and_then(|member| loader.load(member)) {
                Ok((interface, _)) => interface,
                Err(error)
                    if has_index || matches!(error.cause(), Some(LinkError::UnknownFormat)) =>
                {
                    continue;
                }
                Err(error) => return Err(error),
            };
            for symbol in interface.symbols() {
                let first = self.index.entry(Bytes::copy_from_slice(symbol.name.as_bytes()));
                first.and_modify(|first| *first = number.min(*first)).or_insert(number);
            }
        }
        Ok(())
    }
}

/// Defines a member of an archive when one of its symbols is first required, as a static linker
/// would. A weak reference loads nothing.
pub struct ArchiveGenerator {
    archive: Archive,
    loader: Box<dyn MemberLoader>,
}

impl ArchiveGenerator {
    /// A generator that has `loader` make units of the members of `archive`.
    pub fn new(mut archive: Archive, loader: impl MemberLoader) -> Result<Self> {
        archive.complete_index(&loader)?;
        Ok(Self { archive, loader: Box::new(loader) })
    }

    /// The archive.
    pub fn archive(&self) -> &Archive {
        &self.archive
    }

    /// The number of the member that would be loaded for `name`.
    pub fn member_defining(&self, name: &Name) -> Option<usize> {
        self.archive.index.get(name.as_bytes()).copied()
    }

    fn define(&self, generation: &Generation) -> Result<()> {
        let mut defined = HashSet::default();
        for name in generation.required() {
            let number = self.member_defining(name).filter(|_| !defined.contains(name));
            let Some(number) = number else { continue };
            let (interface, unit) = self.loader.load(self.archive.member(number)?)?;
            defined.extend(interface.symbols().iter().map(|symbol| symbol.name.clone()));
            match generation.define(interface, unit) {
                // Another lookup has just loaded it, for another of its names.
                Err(Error::Duplicate { first, second, .. }) if first == second => {}
                result => result?,
            }
        }
        Ok(())
    }
}

impl Generator for ArchiveGenerator {
    fn generate(&self, generation: Generation) {
        if let Err(error) = self.define(&generation) {
            generation.fail(error);
        }
    }

    fn cost(&self) -> Cost {
        Cost::Light
    }
}

impl std::fmt::Debug for Archive {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Archive({:?}, {} members)", self.name, self.members.len())
    }
}

impl std::fmt::Debug for ArchiveGenerator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ArchiveGenerator").finish_non_exhaustive()
    }
}
