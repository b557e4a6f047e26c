//! For layers and executors, which live in somebody else's process. See also [`fork`](crate::fork).

pub use crate::dispatch::{STACK_SIZE, Thread, spawn_deaf};
pub use crate::huge_pages::prefer_huge_pages;
pub use crate::mailbox::Mailbox;
pub use crate::residence::stay_loaded;
