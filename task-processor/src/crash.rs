//! Says where a plugin was reading when it crashed the process.
//!
//! A signal handler can do almost nothing safely. This one notes which thread crashed and waits, while the
//! monitor's thread sends the report. Then the signal takes its course.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::input::Place;

/// Where one thread is in the input.
#[derive(Default)]
pub struct Position {
    /// The start of the block that the plugin is working on, if it is.
    pub block: Mutex<Option<Place>>,
    /// The plugin keeps the current record's offset in the block here.
    pub record: AtomicU32,
}

static POSITIONS: Mutex<Vec<Arc<Position>>> = Mutex::new(Vec::new());
static CRASHED: AtomicUsize = AtomicUsize::new(usize::MAX);
static REPORTED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static POSITION_INDEX: Cell<usize> = const { Cell::new(usize::MAX) };
}

impl Position {
    /// The position that is reported if this thread crashes.
    pub fn of_this_thread() -> Arc<Position> {
        let mut positions = POSITIONS.lock().unwrap();
        POSITION_INDEX.set(positions.len());
        positions.push_mut(Arc::default()).clone()
    }

    pub fn get(&self) -> Option<Place> {
        let block = self.block.try_lock().ok()?.clone()?;
        Some(Place { offset: block.offset + u64::from(self.record.load(SeqCst)), ..block })
    }
}

pub fn install_handlers() {
    for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT] {
        // SAFETY: Zeros are a valid `sigaction`, and the handler only uses atomics, a constant-initialised
        // thread-local, `nanosleep`, `signal` and `raise`, all of which are safe in a handler.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = wait_for_report as *const () as usize;
            action.sa_flags = libc::SA_ONSTACK;
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}

/// Calls `report` if a thread has crashed inside a block, and then lets the process die.
pub fn report_if_crashed(report: impl FnOnce(Place)) {
    if let Some(position) = POSITIONS.lock().unwrap().get(CRASHED.load(SeqCst)) {
        position.get().map(report);
        REPORTED.store(true, SeqCst);
    }
}

/// Must be called while the process has one thread.
pub fn enable_backtraces() {
    if std::env::var_os("RUST_BACKTRACE").is_none() {
        // SAFETY: No other thread exists that could be reading the environment.
        unsafe { std::env::set_var("RUST_BACKTRACE", "1") };
    }
}

extern "C" fn wait_for_report(signal: libc::c_int) {
    if POSITION_INDEX.get() != usize::MAX {
        CRASHED.store(POSITION_INDEX.get(), SeqCst);
        // Bounded, since the crash may have left the allocator locked.
        for _ in 0..200 {
            if !REPORTED.load(SeqCst) {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }
    // SAFETY: Neither call has preconditions. Only now is the default action restored, so that a second
    // crashing thread cannot end the process before the report is out.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
