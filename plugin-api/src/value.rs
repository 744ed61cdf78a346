//! Values, which cross the shuffle as bincode unless they are a `u64`.

use std::any::{Any, TypeId};

use anyhow::{Context, Result, ensure};
use bincode::enc::write::{SizeWriter, Writer};
use bincode::error::EncodeError;
use bstr::{BStr, ByteSlice};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{AsKey, Bytes, Key};

/// Any serde type that bincode reads back. That leaves out untagged enums, `flatten`,
/// `skip_serializing_if` and `serde_json::Value`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a value",
    note = "add `#[derive(serde::Serialize, serde::Deserialize)]` to it, and let it own its data"
)]
pub trait Value: Serialize + DeserializeOwned + 'static {}

impl<V: Serialize + DeserializeOwned + 'static> Value for V {}

/// The value type `V` itself, or borrowed text where `V` is [`Bytes`] or `String`.
#[diagnostic::on_unimplemented(
    message = "this job's value type is `{V}`, but this is `{Self}`",
    label = "not a `{V}`",
    note = "convert it, or change `type Value` in the logic"
)]
pub trait AsValue<V> {
    #[doc(hidden)]
    fn into_value(self) -> V;

    /// Something that serialises exactly as the `V` would.
    #[doc(hidden)]
    fn serializable(&self) -> &(impl Serialize + ?Sized);
}

impl<V: Value> AsValue<V> for V {
    #[inline(always)]
    fn into_value(self) -> V {
        self
    }

    #[inline(always)]
    fn serializable(&self) -> &(impl Serialize + ?Sized) {
        self
    }
}

macro_rules! borrowed_forms {
    ($($form:ty => $value:ty, $view:expr;)*) => {$(
        impl AsValue<$value> for &$form {
            #[inline]
            fn into_value(self) -> $value {
                self.into()
            }

            #[inline]
            fn serializable(&self) -> &(impl Serialize + ?Sized) {
                $view(*self)
            }
        }
    )*};
}

borrowed_forms! {
    [u8] => Bytes, <[u8]>::as_bstr;
    str => Bytes, BStr::new;
    str => String, std::convert::identity;
}

/// `u64`, the usual value, travels in its form as a key, which is written and read with no branch.
#[inline(always)]
pub(crate) fn write<V: Value>(value: impl AsValue<V>, out: &mut Vec<u8>) -> Result<()> {
    if TypeId::of::<V>() != TypeId::of::<u64>() {
        return encode(value.serializable(), out);
    }
    let value: &dyn Any = &value.into_value();
    value.downcast_ref::<u64>().inspect(|number| AsKey::<u64>::encode(*number, out, true));
    Ok(())
}

/// Like [`decode`], for what [`write`] wrote.
#[inline(always)]
pub(crate) fn read<V: Value>(bytes: &[u8], limit: usize) -> Result<(V, usize)> {
    let (mut value, mut rest) = (None::<V>, bytes);
    if let Some(number) = (&mut value as &mut dyn Any).downcast_mut::<Option<u64>>() {
        Key::decode(number.insert(0), &mut rest, true, 0)?;
    }
    value.map_or_else(|| decode(bytes, limit), |value| Ok((value, bytes.len() - rest.len())))
}

/// A value that encodes to nothing, such as `()`, takes one byte so that it can be counted.
#[inline(always)]
fn encode(value: &(impl Serialize + ?Sized), out: &mut Vec<u8>) -> Result<()> {
    let start = out.len();
    bincode::serde::encode_into_writer(value, Append(out), bincode::config::standard())?;
    if out.len() == start {
        out.push(0);
    }
    Ok(())
}

/// Unlike bincode's adapter for `io::Write`, this inlines, so a number costs no call to `memcpy`.
struct Append<'a>(&'a mut Vec<u8>);

impl Writer for Append<'_> {
    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) -> Result<(), EncodeError> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }
}

/// The value that `bytes` starts with, and its length, which is at most `limit`. Bincode reads numbers faster when
/// it can see past them.
#[inline(always)]
pub(crate) fn decode<'a, V: Deserialize<'a>>(bytes: &'a [u8], limit: usize) -> Result<(V, usize)> {
    const UNREADABLE: &str =
        "a value cannot be read back; bincode supports no untagged enum, `flatten` or skipped field";
    let (value, length) =
        bincode::serde::borrow_decode_from_slice(bytes, bincode::config::standard()).context(UNREADABLE)?;
    ensure!(length <= limit, UNREADABLE);
    Ok((value, length.max(1)))
}

/// A generous guess at the heap memory that `value` owns.
pub(crate) fn heap_size<V: Value>(value: &V) -> usize {
    let mut size = SizeWriter::default();
    // A value that cannot be encoded fails the job when the table is emptied.
    let _ = bincode::serde::encode_into_writer(value, &mut size, bincode::config::legacy());
    32 + size.bytes_written * 3
}
