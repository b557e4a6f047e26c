//! A real executor on a thread of this process, which is sent the requests that run no code.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::{LazyLock, Mutex};

use orc_core::{MemoryRequest, Segment};
use orc_link::{Transport, serve};

use crate::protocol::{Callback, Envelope, Frame, Handle, PROCESS, Quick, Request, VERSION};
use crate::{HEADER, read_frame};

/// More would fill the socket while nobody reads the answers.
const MOST_REQUESTS: usize = 64;

/// A process can have only one JIT, so all inputs share the connection.
static CONNECTION: LazyLock<Mutex<BufReader<UnixStream>>> = LazyLock::new(|| {
    let (mut ours, theirs) = UnixStream::pair().expect("a pair of sockets");
    let output = theirs.try_clone().expect("a descriptor").into();
    let transport = Transport::Descriptors { input: theirs.into(), output };
    // SAFETY: it gets only the requests that `admit` lets through.
    std::thread::spawn(|| unsafe { serve(transport) }.expect("it is greeted"));
    writeln!(ours, "orc-jit {VERSION}").expect("the executor listens");
    let mut ours = BufReader::new(ours);
    ours.skip_until(b'\n').expect("the executor greets");
    Mutex::new(ours)
});

/// Sends the requests in `said`, releases what they made, and checks that each is answered.
///
/// The lengths in the headers are passed over, so that a request can grow and still be one.
pub(crate) fn ask(mut said: &[u8]) {
    let frames = std::iter::from_fn(|| {
        let frame;
        (frame, said) = postcard::take_from_bytes::<Frame<Request>>(said.get(HEADER..)?).ok()?;
        Some(frame)
    });
    let mut made = Vec::new();
    let requests = frames.filter_map(|frame| match frame {
        Frame::Ask(_, Request::Quick(request)) => admit(request, &mut made),
        _ => None,
    });
    let mut requests: Vec<_> = requests.take(MOST_REQUESTS).collect();
    requests.extend(made.into_iter().rev().map(Quick::Release));

    let (mut bytes, tickets) = (Vec::new(), 0..requests.len() as u64);
    for (ticket, request) in tickets.clone().zip(requests) {
        let envelope = Envelope { ticket: Some(ticket), within: None };
        let frame = postcard::to_stdvec(&Frame::Ask(envelope, Request::Quick(request))).unwrap();
        bytes.extend((frame.len() as u32).to_le_bytes().into_iter().chain(frame));
    }
    let mut connection = CONNECTION.lock().unwrap();
    connection.get_ref().write_all(&bytes).expect("the executor listens");
    for ticket in tickets {
        let frame = read_frame::<Callback>(&mut *connection).expect("the executor answers");
        assert!(matches!(frame, Frame::Answer(Some(answered), _) if answered == ticket));
    }
}

/// Returns `request` if this process can serve it again and again, and notes what it makes.
fn admit(mut request: Quick, made: &mut Vec<Handle>) -> Option<Quick> {
    if let Quick::Allocate { new, needs } = request {
        let needs = MemoryRequest::from(needs);
        let extents = Segment::ALL.map(|segment| needs.segments[segment]);
        let amounts = extents.iter().flat_map(|extent| [extent.size, extent.align]);
        // Any other window would take an arena of its own, which lasts as long as the process.
        let width = needs.within.end().get().saturating_sub(needs.within.start().get());
        let takes_no_arena = width == u64::MAX || width < 4096;
        (takes_no_arena && amounts.chain([needs.functions as u64]).all(is_cheap)).then_some(())?;
        request = Quick::Allocate { new, needs: (&needs).into() };
    }
    match request {
        Quick::CreateStubs { count, .. } if !is_cheap(count as u64) => return None,
        Quick::Allocate { new, .. }
        | Quick::CreateCountdown { new, .. }
        | Quick::CreateStubs { new, .. }
        | Quick::CreateThreadLocals { new, .. }
        | Quick::RegisterDebugImage { new, .. } => made.push((new != PROCESS).then_some(new)?),
        // Later inputs need it.
        Quick::Release(PROCESS) => return None,
        // These name memory that is to be read or run.
        Quick::Defer { .. } | Quick::OpenExitScope { .. } | Quick::RegisterUnwind { .. } => {
            return None;
        }
        // These add to files and to memory that are meant to outlast the code.
        Quick::RecordForProfiler(_) | Quick::SetArguments(_) => return None,
        Quick::Confirm { .. }
        | Quick::Describe
        | Quick::Find { .. }
        | Quick::Redirect { .. }
        | Quick::Release(_)
        | Quick::SetImage { .. }
        | Quick::ThreadLocalDescriptor(_)
        | Quick::ThreadLocalIndex(_)
        | Quick::ThreadPointerOffset(_)
        | Quick::Write { .. } => {}
    }
    Some(request)
}

/// Whether so much is either little, or more than an executor gives.
fn is_cheap(amount: u64) -> bool {
    !(1 << 14..=1 << 31).contains(&amount)
}
