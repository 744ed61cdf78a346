//! Appends many short pieces to a `Vec`, whose own length would go through memory for each.

use std::mem;

use super::{SPARE, put};

pub(crate) struct Filler {
    /// Its first `length` bytes count.
    room: Vec<u8>,
    length: usize,
}

/// Lets `write` append to `out`, which is fastest for up to `expected` bytes.
#[inline(always)]
pub(crate) fn fill<T>(out: &mut Vec<u8>, expected: usize, write: impl FnOnce(&mut Filler) -> T) -> T {
    let mut filler = Filler { length: out.len(), room: mem::take(out) };
    filler.room.resize(filler.length + expected + SPARE, 0);
    let result = write(&mut filler);
    filler.room.truncate(filler.length);
    *out = filler.room;
    result
}

impl Filler {
    #[inline(always)]
    pub(crate) fn put(&mut self, bytes: &[u8]) {
        put(self.room_for(bytes.len()), bytes);
        self.length += bytes.len();
    }

    #[inline(always)]
    pub(crate) fn byte(&mut self, byte: u8) {
        self.byte_if(true, byte);
    }

    /// Takes no branch on `condition`.
    #[inline(always)]
    pub(crate) fn byte_if(&mut self, condition: bool, byte: u8) {
        self.room_for(1)[0] = byte;
        self.length += usize::from(condition);
    }

    #[inline(always)]
    fn room_for(&mut self, bytes: usize) -> &mut [u8] {
        /// By value, so that the filler can stay in registers.
        #[cold]
        #[inline(never)]
        fn grown(mut room: Vec<u8>, length: usize) -> Vec<u8> {
            room.resize(length + 1024, 0);
            room
        }
        if self.room.len() < self.length + bytes {
            self.room = grown(mem::take(&mut self.room), self.length + bytes);
        }
        &mut self.room[self.length..]
    }
}

#[test]
fn room_is_made_only_for_what_is_written() {
    let (mut out, long) = (b"x".to_vec(), vec![7; 1 << 20]);
    fill(&mut out, 0, |out| {
        (0..200).for_each(|number| out.byte_if(number % 2 == 0, 7));
        out.put(&long);
        assert!(out.room.len() < long.len() + 2000);
    });
    assert!(out == [b"x", &long[..100], &long].concat());
}
