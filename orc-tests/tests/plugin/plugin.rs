//! A JIT in a shared library, behind the C interface of `plugin.h`.

use std::ffi::{CStr, c_char, c_void};
use std::sync::Mutex;

use orc_jit::{Input, Jit, Mode, Result};

static JIT: Mutex<Option<Jit>> = Mutex::new(None);

#[unsafe(no_mangle)]
extern "C" fn plugin_start(is_lazy: bool) {
    let mode = if is_lazy { Mode::Lazy } else { Mode::Eager };
    *JIT.lock().unwrap() = Some(Jit::builder().mode(mode).build().unwrap());
}

/// Adds the file at `path`, and returns the address of `name`. Prints an error, and returns null.
#[unsafe(no_mangle)]
unsafe extern "C" fn plugin_load(path: *const c_char, name: *const c_char) -> *mut c_void {
    // SAFETY: the host passes strings.
    let [path, name] = [path, name].map(|text| unsafe { CStr::from_ptr(text) }.to_str().unwrap());
    load(JIT.lock().unwrap().as_ref().unwrap(), path, name).unwrap_or_else(|error| {
        eprintln!("{error}");
        std::ptr::null_mut()
    })
}

fn load(jit: &Jit, path: &str, name: &str) -> Result<*mut c_void> {
    // SAFETY: the host passes the tests' own programs.
    unsafe {
        match Input::open(path)? {
            Input::Module(module) => jit.add_module(module)?,
            Input::Object(object) => jit.add_object(object)?,
            other => panic!("not a module or an object: {other:?}"),
        };
    }
    Ok(jit.lookup(name)?.address().unwrap().as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn plugin_stop() {
    JIT.lock().unwrap().take();
}
