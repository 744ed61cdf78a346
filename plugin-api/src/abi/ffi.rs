//! Borrowed slices, results and objects with a C layout.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::ops::Deref;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use anyhow::{Result, anyhow};

/// A `&'a [T]`.
#[repr(C)]
pub struct Slice<'a, T> {
    start: *const T,
    length: usize,
    borrow: PhantomData<&'a [T]>,
}

impl<'a, T> Slice<'a, T> {
    #[inline]
    pub fn get(self) -> &'a [T] {
        // SAFETY: A `Slice` is only ever made from a `&'a [T]`, on either side of the boundary.
        unsafe { std::slice::from_raw_parts(self.start, self.length) }
    }
}

impl<'a, T> From<&'a [T]> for Slice<'a, T> {
    #[inline]
    fn from(slice: &'a [T]) -> Self {
        Slice { start: slice.as_ptr(), length: slice.len(), borrow: PhantomData }
    }
}

impl<T> Clone for Slice<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Slice<'_, T> {}

/// A `&'a str`.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Text<'a>(Slice<'a, u8>);

impl<'a> Text<'a> {
    #[inline]
    pub fn get(self) -> &'a str {
        // SAFETY: A `Text` is only ever made from a `&'a str`.
        unsafe { std::str::from_utf8_unchecked(self.0.get()) }
    }
}

impl<'a> From<&'a str> for Text<'a> {
    fn from(text: &'a str) -> Self {
        Text(text.as_bytes().into())
    }
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        self.get()
    }
}

/// An `Option<T>`.
#[repr(C, u8)]
#[derive(Clone, Copy)]
pub enum Maybe<T> {
    None,
    Some(T),
}

impl<T> Maybe<T> {
    #[inline]
    pub fn get(self) -> Option<T> {
        match self {
            Maybe::None => None,
            Maybe::Some(value) => Some(value),
        }
    }
}

impl<T> From<Option<T>> for Maybe<T> {
    fn from(option: Option<T>) -> Self {
        option.map_or(Maybe::None, Maybe::Some)
    }
}

/// A `Result<T>`.
#[repr(C, u8)]
pub enum Outcome<T> {
    Done(T),
    Failed(Message),
}

impl<T> Outcome<T> {
    pub fn get(self) -> Result<T> {
        match self {
            Outcome::Done(value) => Ok(value),
            Outcome::Failed(message) => Err(anyhow!("{}", message.text.get())),
        }
    }
}

/// The text of an error, owned by the side that failed.
#[repr(C)]
pub struct Message {
    /// Points into `owner`, and never leaves this module.
    text: Text<'static>,
    owner: Object<'static>,
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        // Moving a `String` into a box leaves its bytes where they are.
        let borrowed = Text(Slice { start: text.as_ptr(), length: text.len(), borrow: PhantomData });
        Message { text: borrowed, owner: Object::new(text) }
    }
}

/// A `Box<dyn Any + 'a>` that is freed by the side that made it.
#[repr(C)]
pub(super) struct Object<'a> {
    pub(super) state: *mut c_void,
    free: unsafe extern "C" fn(*mut c_void),
    borrow: PhantomData<&'a mut ()>,
}

impl<'a> Object<'a> {
    pub(super) fn new<T: 'a>(value: T) -> Self {
        unsafe extern "C" fn free<T>(state: *mut c_void) {
            // SAFETY: `state` came from `Box::<T>::into_raw` below, and `drop` calls this once.
            drop(unsafe { Box::from_raw(state.cast::<T>()) });
        }
        Object { state: Box::into_raw(Box::new(value)).cast(), free: free::<T>, borrow: PhantomData }
    }
}

impl Drop for Object<'_> {
    fn drop(&mut self) {
        // SAFETY: `free` was made for this `state`.
        unsafe { (self.free)(self.state) }
    }
}

thread_local! {
    static PANIC_LOCATION: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Runs `work` so that neither a panic nor a Rust error value crosses the boundary.
pub fn guard<T>(work: impl FnOnce() -> Result<T>) -> Outcome<T> {
    let message = match panic::catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(value)) => return Outcome::Done(value),
        Ok(Err(error)) => format!("{error:#}"),
        Err(payload) => {
            let text = payload.downcast_ref::<String>().map(String::as_str);
            let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
            format!("panicked{}: {text}", PANIC_LOCATION.take())
        }
    };
    Outcome::Failed(message.into())
}

/// A panic's payload lacks its place in the source, which only the hook sees.
pub(super) fn note_panic_locations() {
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            PANIC_LOCATION.set(panic.location().map(|place| format!(" at {place}")).unwrap_or_default());
            print(panic);
        }));
    });
}

/// Declares a trait, and a `repr(C)` object that holds any implementation of it and has the same methods.
/// Every method takes `&'s mut self` and returns a `Result`.
macro_rules! interface {
    ($(#[$doc:meta])* $object:ident: $trait:ident<$s:lifetime> {
        $($(#[$method_doc:meta])* fn $method:ident($($argument:ident: $type:ty),*) -> $result:ty;)*
    }) => {
        $(#[$doc])*
        #[allow(clippy::needless_lifetimes)]
        pub trait $trait {
            $($(#[$method_doc])* fn $method<$s>(&$s mut self, $($argument: $type),*) -> anyhow::Result<$result>;)*
        }

        $(#[$doc])*
        #[repr(C)]
        pub struct $object<'a> {
            object: $crate::abi::ffi::Object<'a>,
            $($method: for<$s> unsafe extern "C" fn(
                &$s mut *mut std::ffi::c_void, $($type),*
            ) -> $crate::abi::Outcome<$result>,)*
        }

        #[allow(unsafe_code, clippy::needless_lifetimes, clippy::missing_transmute_annotations)]
        impl<'a> $object<'a> {
            /// The table's functions in order, for the test that pins the ABI.
            pub const SIGNATURES: &'static [&'static str] = &[$(stringify!($object::$method($($type),*) -> $result)),*];

            pub fn new<T: $trait + 'a>(value: T) -> Self {
                $(unsafe extern "C" fn $method<$s, T: $trait>(
                    state: &$s mut *mut T, $($argument: $type),*
                ) -> $crate::abi::Outcome<$result> {
                    // SAFETY: `state` is the `T` boxed below, and its object is borrowed mutably for as long as
                    // the result lives.
                    $crate::abi::guard(|| unsafe { T::$method(&mut **state, $($argument),*) })
                })*
                $object {
                    object: $crate::abi::ffi::Object::new(value),
                    // SAFETY: This only erases `T` behind a pointer, which has the same ABI for any `T`.
                    $($method: unsafe { std::mem::transmute($method::<T> as *const ()) }),*
                }
            }

            $(pub fn $method<$s>(&$s mut self, $($argument: $type),*) -> anyhow::Result<$result> {
                // SAFETY: `new` made this function for this state.
                unsafe { (self.$method)(&mut self.object.state, $($argument),*) }.get()
            })*
        }
    };
}

pub(super) use interface;
