//! Keys, and an encoding of them whose byte order is their order.
//!
//! Numbers are big-endian, with the sign arranged to sort. A 64-bit integer is mostly far smaller than its type, so it
//! is a byte for its sign and length and then only the bytes that it needs. Text in the last field stands as it is.
//! Elsewhere it ends with `00 01`, and a zero byte inside it is `00 FF`. `Reverse` inverts every byte.

use std::borrow::Cow;
use std::cmp::Reverse;

use anyhow::{Context, Result};
use bstr::BStr;
use serde::Serialize;

use crate::{Bytes, scan};

/// A type that records can be sorted and grouped by: [`Bytes`], `String`, an integer, a float, `bool`, `()`,
/// a tuple of up to six keys, or `Reverse` of a key.
///
/// Floats order by value with NaN last, and `-0.0` is the same key as `0.0`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a key",
    note = "a key is `Bytes`, `String`, an integer, a float, a tuple of keys or `Reverse` of a key"
)]
pub trait Key: AsKey<Self> + Default + 'static {
    #[doc(hidden)]
    const FIELDS: usize = 1;

    /// Reads a key off the front of `input`, reusing this one's memory. `flip` is 0xFF under `Reverse`.
    #[doc(hidden)]
    fn decode(&mut self, input: &mut &[u8], is_last: bool, flip: u8) -> Result<()>;

    /// Reads only the first `count` fields, which is fewer than all.
    #[doc(hidden)]
    fn decode_first(&mut self, _input: &mut &[u8], _count: usize) -> Result<()> {
        Ok(())
    }
}

/// An owned or borrowed form of the key type `K`, such as `&str` for `String` or `(&[u8], u32)` for
/// `(Bytes, u32)`.
#[diagnostic::on_unimplemented(
    message = "this job's key type is `{K}`, but this is `{Self}`",
    label = "not a form of `{K}`",
    note = "convert it, or change `type Key` in the logic; `Bytes` takes `&[u8]` and `&str`, `String` takes `&str`"
)]
pub trait AsKey<K>: Serialize {
    #[doc(hidden)]
    fn encode(&self, out: &mut Vec<u8>, is_last: bool);

    /// The whole encoding, for keys that are their own.
    #[doc(hidden)]
    #[inline(always)]
    fn as_text(&self) -> Option<&[u8]> {
        None
    }
}

impl<K, T: AsKey<K> + ?Sized> AsKey<K> for &T {
    #[inline(always)]
    fn encode(&self, out: &mut Vec<u8>, is_last: bool) {
        T::encode(self, out, is_last);
    }

    #[inline(always)]
    fn as_text(&self) -> Option<&[u8]> {
        T::as_text(self)
    }
}

macro_rules! text_forms {
    ($key:ty: $($form:ty),*) => {$(
        impl AsKey<$key> for $form {
            #[inline(always)]
            fn encode(&self, out: &mut Vec<u8>, is_last: bool) {
                encode_text(&AsRef::<[u8]>::as_ref(&self[..]), out, is_last);
            }

            #[inline(always)]
            fn as_text(&self) -> Option<&[u8]> {
                Some(self[..].as_ref())
            }
        }
    )*};
}

text_forms!(Bytes: Bytes, BStr, [u8], Vec<u8>, Cow<'_, [u8]>, str, String, Cow<'_, str>);
text_forms!(String: String, str, Cow<'_, str>);

impl Key for Bytes {
    #[inline]
    fn decode(&mut self, input: &mut &[u8], is_last: bool, flip: u8) -> Result<()> {
        self.clear();
        if is_last {
            scan::append(self, std::mem::take(input));
            return Ok(());
        }
        loop {
            let zero = scan::find(input, |byte| byte == flip).context(CUT_SHORT)?;
            let is_end = *input.get(zero + 1).context(CUT_SHORT)? == 1 ^ flip;
            let start = self.len();
            scan::append(self, &input[..zero + usize::from(!is_end)]);
            if flip != 0 {
                self[start..].iter_mut().for_each(|byte| *byte = !*byte);
            }
            *input = &input[zero + 2..];
            if is_end {
                return Ok(());
            }
        }
    }
}

impl Key for String {
    #[inline]
    fn decode(&mut self, input: &mut &[u8], is_last: bool, flip: u8) -> Result<()> {
        let mut bytes = Bytes::from(std::mem::take(self));
        bytes.decode(input, is_last, flip)?;
        *self = String::from_utf8(bytes.into())?;
        Ok(())
    }
}

const CUT_SHORT: &str = "a key is cut short";

#[inline(always)]
fn encode_text(text: &[u8], out: &mut Vec<u8>, is_last: bool) {
    if is_last {
        return scan::append(out, text);
    }
    if scan::find(text, |byte| byte == 0).is_some() {
        out.extend(bstr::ByteSlice::replace(text, [0], [0, 0xFF]));
    } else {
        scan::append(out, text);
    }
    out.extend_from_slice(&[0, 1]);
}

/// Implements a key that maps, keeping its order, to the unsigned integer `$bits` and back.
macro_rules! fixed_width {
    ($($type:ty as $bits:ty: $to_bits:expr, $from_bits:expr;)*) => {$(
        impl AsKey<$type> for $type {
            #[inline(always)]
            fn encode(&self, out: &mut Vec<u8>, _: bool) {
                let to_bits: fn($type) -> $bits = $to_bits;
                out.extend_from_slice(&to_bits(*self).to_be_bytes());
            }
        }

        impl Key for $type {
            #[inline]
            fn decode(&mut self, input: &mut &[u8], _: bool, flip: u8) -> Result<()> {
                let from_bits: fn($bits) -> $type = $from_bits;
                let (bytes, rest) = input.split_first_chunk().context(CUT_SHORT)?;
                (*self, *input) = (from_bits(<$bits>::from_be_bytes(bytes.map(|byte| byte ^ flip))), rest);
                Ok(())
            }
        }
    )*};
}

macro_rules! integers {
    ($($unsigned:ty, $signed:ty;)*) => {$(fixed_width! {
        $unsigned as $unsigned: |number| number, |bits| bits;
        $signed as $unsigned: |number| (number ^ <$signed>::MIN).cast_unsigned(), |bits| bits.cast_signed() ^ <$signed>::MIN;
    })*};
}

macro_rules! floats {
    ($($float:ty, $bits:ty;)*) => {$(fixed_width! {
        $float as $bits:
            |number| {
                let bits = if number.is_nan() { <$float>::NAN.abs() } else { number + 0.0 }.to_bits();
                if bits.cast_signed() < 0 { !bits } else { bits | !(<$bits>::MAX >> 1) }
            },
            |bits| <$float>::from_bits(if bits.cast_signed() < 0 { bits & <$bits>::MAX >> 1 } else { !bits });
    })*};
}

/// The first byte of zero. A longer number's is so much more, and a negative number's is the inverse.
const NO_BYTES: u8 = 0x80;

/// The bytes of a 64-bit integer, from the lowest, and how many of them count. `sign` is all ones if it is negative.
#[inline(always)]
pub(crate) fn encode_integer(bits: u64, sign: u64) -> (u128, usize) {
    let length = (71 - (bits ^ sign).leading_zeros()) / 8;
    let first = (NO_BYTES + length as u8) ^ sign as u8;
    (u128::from(bits.rotate_right(length * 8).swap_bytes()) << 8 | u128::from(first), 1 + length as usize)
}

macro_rules! variable_width {
    ($($type:ty),*) => {$(
        impl AsKey<$type> for $type {
            #[inline(always)]
            fn encode(&self, out: &mut Vec<u8>, _: bool) {
                let (encoded, length) = encode_integer(*self as u64, (*self as i128 >> 64) as u64);
                let end = out.len() + length;
                out.extend_from_slice(&encoded.to_le_bytes());
                out.truncate(end);
            }
        }

        impl Key for $type {
            #[inline(always)]
            fn decode(&mut self, input: &mut &[u8], _: bool, flip: u8) -> Result<()> {
                let (&first, rest) = input.split_first().context(CUT_SHORT)?;
                // This mask and the next are all ones or all zeros.
                let inverted = i64::from(!first as i8 >> 7) as u64;
                let length = usize::from(first ^ inverted as u8 ^ NO_BYTES);
                *input = rest.get(length..).context(CUT_SHORT)?;
                let bytes = (scan::first_16(rest) as u64).swap_bytes() ^ inverted;
                let magnitude = bytes.unbounded_shr(64u32.wrapping_sub(length as u32 * 8));
                *self = (magnitude ^ inverted ^ i64::from(flip as i8) as u64) as $type;
                Ok(())
            }
        }
    )*};
}

integers! { u8, i8; u16, i16; u32, i32; u128, i128; }
variable_width!(u64, i64, usize, isize);
floats! { f32, u32; f64, u64; }
fixed_width! { bool as u8: u8::from, |bits| bits != 0; }

impl AsKey<()> for () {
    fn encode(&self, _: &mut Vec<u8>, _: bool) {}
}

impl Key for () {
    fn decode(&mut self, _: &mut &[u8], _: bool, _: u8) -> Result<()> {
        Ok(())
    }
}

impl<K, T: AsKey<K>> AsKey<Reverse<K>> for Reverse<T> {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>, _: bool) {
        let start = out.len();
        self.0.encode(out, false);
        out[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
}

impl<K: Key> Key for Reverse<K> {
    #[inline]
    fn decode(&mut self, input: &mut &[u8], _: bool, flip: u8) -> Result<()> {
        self.0.decode(input, false, !flip)
    }
}

macro_rules! tuples {
    ($($count:literal: $($index:tt $key:ident $form:ident),*;)*) => {$(
        impl<$($key, $form: AsKey<$key>),*> AsKey<($($key,)*)> for ($($form,)*) {
            #[inline(always)]
            fn encode(&self, out: &mut Vec<u8>, is_last: bool) {
                $(self.$index.encode(out, is_last && $index + 1 == $count);)*
            }
        }

        impl<$($key: Key),*> Key for ($($key,)*) {
            const FIELDS: usize = $count;

            #[inline]
            fn decode(&mut self, input: &mut &[u8], is_last: bool, flip: u8) -> Result<()> {
                $(self.$index.decode(input, is_last && $index + 1 == $count, flip)?;)*
                Ok(())
            }

            #[inline]
            fn decode_first(&mut self, input: &mut &[u8], count: usize) -> Result<()> {
                $(if $index < count {
                    self.$index.decode(input, false, 0)?;
                })*
                Ok(())
            }
        }
    )*};
}

tuples! {
    2: 0 A TA, 1 B TB;
    3: 0 A TA, 1 B TB, 2 C TC;
    4: 0 A TA, 1 B TB, 2 C TC, 3 D TD;
    5: 0 A TA, 1 B TB, 2 C TC, 3 D TD, 4 E TE;
    6: 0 A TA, 1 B TB, 2 C TC, 3 D TD, 4 E TE, 5 F TF;
}

/// Decodes a whole key into `key`.
#[inline]
pub(crate) fn decode<K: Key>(key: &mut K, mut encoded: &[u8]) -> Result<()> {
    key.decode(&mut encoded, true, 0)
}

/// The length of the first `fields` fields of `encoded`, or of all of it. Overwrites `scratch`.
#[inline]
pub(crate) fn prefix_length<K: Key>(scratch: &mut K, encoded: &[u8], fields: Option<usize>) -> Result<usize> {
    let Some(fields) = fields else { return Ok(encoded.len()) };
    let mut rest = encoded;
    scratch.decode_first(&mut rest, fields)?;
    Ok(encoded.len() - rest.len())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn check<K: Key + PartialOrd + std::fmt::Debug>(left: K, right: K) {
        let encode = |key: &K| {
            let mut encoded = Vec::new();
            AsKey::<K>::encode(key, &mut encoded, true);
            encoded
        };
        assert_eq!(encode(&left).partial_cmp(&encode(&right)), left.partial_cmp(&right));
        let mut decoded = right;
        decode(&mut decoded, &encode(&left)).unwrap();
        assert_eq!(decoded, left);
    }

    fn bytes() -> impl Strategy<Value = Bytes> {
        prop::collection::vec(prop::sample::select(&[0u8, 1, 97, 254, 255][..]), 0..4).prop_map(Bytes::from)
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn byte_order_is_key_order(
            texts in [bytes(), bytes(), bytes(), bytes()],
            integers: [i64; 2],
            floats in -2.0..2.0f64,
        ) {
            let [a, b, c, d] = texts;
            for shifts in [[0, 0], [0, 8], [7, 8], [40, 40], [47, 56], [56, 63], [63, 63]] {
                let [left, right] = [0, 1].map(|side| integers[side] >> shifts[side]);
                check(left, right);
                check((Reverse(left), right), (Reverse(right), left));
                check((left as u64 >> shifts[1], 7u8), (right as u64, 0u8));
                check(Reverse(left as usize >> shifts[1]), Reverse(right as usize));
            }
            for other in [-0.0, 0.0, f64::INFINITY, f64::MIN, 1e-310, floats / 3.0] {
                check(floats, other);
                check(other, 0.0);
            }
            check((a.clone(), b.clone()), (c.clone(), d.clone()));
            check((Reverse(a.clone()), integers[0]), (Reverse(c.clone()), integers[1]));
            check(Reverse((a, Reverse(b))), Reverse((c, Reverse(d))));
        }
    }
}
