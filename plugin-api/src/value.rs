//! Values, which cross the shuffle as bincode.

use anyhow::{Context, Result};
use bincode::enc::write::SizeWriter;
use bstr::{BStr, ByteSlice};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Bytes;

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

/// A value that encodes to nothing, such as `()`, takes one byte so that it can be counted.
#[inline]
pub(crate) fn encode(value: &(impl Serialize + ?Sized), out: &mut Vec<u8>) -> Result<()> {
    if bincode::serde::encode_into_std_write(value, out, bincode::config::standard())? == 0 {
        out.push(0);
    }
    Ok(())
}

/// The value that `payload` starts with, and its length.
#[inline]
pub(crate) fn decode<'a, V: Deserialize<'a>>(payload: &'a [u8]) -> Result<(V, usize)> {
    let (value, length) = bincode::serde::borrow_decode_from_slice(payload, bincode::config::standard())
        .context(
            "a value cannot be read back; bincode supports no untagged enum, `flatten` or skipped field",
        )?;
    Ok((value, length.max(1)))
}

/// A generous guess at the heap memory that `value` owns.
pub(crate) fn heap_size<V: Value>(value: &V) -> usize {
    let mut size = SizeWriter::default();
    // A value that cannot be encoded fails the job when the table is emptied.
    let _ = bincode::serde::encode_into_writer(value, &mut size, bincode::config::legacy());
    32 + size.bytes_written * 3
}
