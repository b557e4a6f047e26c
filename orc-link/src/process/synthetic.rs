//! Shared objects of our own making, by which we ask the dynamic loader for what only it can give.

use std::ffi::c_int;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use libc::{Elf64_Ehdr, Elf64_Phdr};
use rustix::fs::MemfdFlags;

use super::loader::SharedObject;
use super::maps::{self, Mapping};
use super::{LOWEST_DESCRIPTOR, arch, paging};

const THIS_THREAD: &str = "/proc/thread-self";

const FILE_NAME: &str = "orc-jit";

/// A smaller hole than this might well be filled exactly by another thread's mapping.
const LARGE: usize = 1 << 20;

/// The header of a shared object in which `segments` program headers come next.
pub(super) fn header(segments: u16) -> Elf64_Ehdr {
    Elf64_Ehdr {
        // 64 bits, little-endian, version 1.
        e_ident: *b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0",
        e_type: libc::ET_DYN,
        e_machine: arch::ELF_MACHINE,
        e_version: libc::EV_CURRENT,
        e_entry: 0,
        e_phoff: size_of::<Elf64_Ehdr>() as u64,
        e_shoff: 0,
        e_flags: 0,
        e_ehsize: size_of::<Elf64_Ehdr>() as u16,
        e_phentsize: size_of::<Elf64_Phdr>() as u16,
        e_phnum: segments,
        e_shentsize: size_of::<libc::Elf64_Shdr>() as u16,
        e_shnum: 0,
        e_shstrndx: 0,
    }
}

/// Loads a shared object from memory. It has no name, and keeps no descriptor open.
///
/// # Safety
///
/// `contents` must be well formed, and safe to load.
pub(super) unsafe fn load(contents: &[u8]) -> io::Result<SharedObject> {
    // SAFETY: as the caller promises.
    unsafe { load_with(contents, libc::RTLD_LOCAL) }
}

/// The same, with other flags of `dlopen`.
///
/// # Safety
///
/// As for [`load`].
pub(super) unsafe fn load_with(contents: &[u8], flags: c_int) -> io::Result<SharedObject> {
    let file = file_of(contents)?;
    let path = unique_path(&file, THIS_THREAD)?;
    // SAFETY: as the caller promises.
    let mut object = unsafe { open(&file, &path, flags) }?;
    // Debuggers and symbolizers open objects by name, and this name is about to stand for whatever
    // gets the descriptor's number next. If that were a pipe, they would hang.
    object.erase_name();
    Ok(object)
}

/// The same, but a debugger can read the object for as long as the file stays open.
///
/// # Safety
///
/// As for [`load`].
pub(super) unsafe fn load_visibly(contents: &[u8]) -> io::Result<(SharedObject, File)> {
    let file = file_of(contents)?;
    let file = rustix::io::fcntl_dupfd_cloexec(&file, LOWEST_DESCRIPTOR).map_or(file, File::from);
    // This thread's directory ends with the thread, and the process's with the main thread.
    let lasting = unique_path(&file, "/proc/self").ok().filter(|path| path.exists());
    let path = lasting.map_or_else(|| unique_path(&file, THIS_THREAD), Ok)?;
    // SAFETY: as the caller promises.
    Ok((unsafe { open(&file, &path, libc::RTLD_LOCAL) }?, file))
}

/// # Safety
///
/// As for [`load`], and `path` must lead to `file`, which nothing has mapped.
unsafe fn open(file: &File, path: &Path, flags: c_int) -> io::Result<SharedObject> {
    // SAFETY: as the caller promises.
    unsafe { SharedObject::open_with(path, flags) }.map_err(|reason| {
        for Mapping { range, .. } in remains_of(file).unwrap_or_default() {
            // SAFETY: the loader has mapped these pages, and has forgotten them.
            let _ = unsafe { rustix::mm::munmap(paging::pointer(range.start), range.len()) };
        }
        io::Error::other(reason)
    })
}

/// What the loader has left of a `file` that it failed to load.
///
/// It maps the file over the object's whole extent, and then each segment and its zeros over that.
/// If one of these steps fails it unmaps nothing, since the step may have left a hole that another
/// thread has used. So we take only the file's own mappings, and zeros that fill a gap between two.
fn remains_of(file: &File) -> io::Result<Vec<Mapping>> {
    let (inode, name) = (file.metadata()?.ino(), format!("/memfd:{FILE_NAME}"));
    let (mut remains, others): (Vec<_>, Vec<_>) =
        maps::all()?.into_iter().partition(|it| it.inode == inode && it.name == name);
    let gaps: Vec<_> = remains.windows(2).map(|it| it[0].range.end..it[1].range.start).collect();
    let is_zeros = |it: &Mapping| it.name.is_empty() && it.range.len() >= LARGE;
    remains.extend(others.into_iter().filter(|it| is_zeros(it) && gaps.contains(&it.range)));
    Ok(remains)
}

fn file_of(contents: &[u8]) -> io::Result<File> {
    let mut file = File::from(rustix::fs::memfd_create(FILE_NAME, MemfdFlags::CLOEXEC)?);
    file.write_all(contents)?;
    Ok(file)
}

/// A path to `file` that also works from a debugger's process, and that no loaded object has had:
/// the loader answers a name that it knows with the object that it already has.
fn unique_path(file: &File, owner: &str) -> io::Result<PathBuf> {
    let mut path =
        std::fs::read_link(owner).map(|it| PathBuf::from("/proc").join(it))?.into_os_string();
    path.push("/fd/");
    // Spells the inode's number in binary, with components that lead nowhere.
    let inode = file.metadata()?.ino();
    for bit in 0..=inode.checked_ilog2().unwrap_or(0) {
        path.push(if inode >> bit & 1 == 1 { "./" } else { "/" });
    }
    path.push(file.as_raw_fd().to_string());
    Ok(path.into())
}
