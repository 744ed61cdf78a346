//! Appends many short pieces to a `Vec`, whose own length would go through memory for each.

use super::{SPARE, put};

pub(crate) struct Filler<'a> {
    room: &'a mut [u8],
    length: usize,
}

/// Lets `write` append at most `most` bytes.
#[inline(always)]
pub(crate) fn fill<T>(out: &mut Vec<u8>, most: usize, write: impl FnOnce(&mut Filler) -> T) -> T {
    let length = out.len();
    out.resize(length + most + SPARE, 0);
    let mut filler = Filler { room: out, length };
    let (result, length) = (write(&mut filler), filler.length);
    out.truncate(length);
    result
}

impl Filler<'_> {
    #[inline(always)]
    pub(crate) fn put(&mut self, bytes: &[u8]) {
        put(&mut self.room[self.length..], bytes);
        self.length += bytes.len();
    }

    #[inline(always)]
    pub(crate) fn byte(&mut self, byte: u8) {
        self.byte_if(true, byte);
    }

    /// Takes no branch.
    #[inline(always)]
    pub(crate) fn byte_if(&mut self, condition: bool, byte: u8) {
        self.room[self.length] = byte;
        self.length += usize::from(condition);
    }
}
