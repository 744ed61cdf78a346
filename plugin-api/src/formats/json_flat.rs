//! Reads the commonest JSON row, a flat object with no escapes, from the positions of its quotes.
//!
//! This is several times faster than a general parser. It never reports an error: any row that it does not
//! wholly understand is left to `serde_json`.

use std::borrow::Cow;

use super::json_input::Members;

/// `quotes` are the positions in `text` of the quotes in the row `start..end`, which holds no backslash or
/// control character.
#[inline]
pub(super) fn read<'a>(
    text: &'a str,
    start: usize,
    end: usize,
    quotes: &[u32],
    members: &mut Members<'a>,
) -> Option<()> {
    let bytes = &text.as_bytes()[..end];
    let skip_spaces = |mut at: usize| {
        while bytes.get(at) == Some(&b' ') {
            at += 1;
        }
        at
    };
    let after = |at: usize, mark: u8| (*bytes.get(at)? == mark).then(|| skip_spaces(at + 1));
    let mut strings = quotes.as_chunks().0.iter();
    let mut string_end = |at: usize| {
        strings.next().filter(|[open, _]| *open as usize == at).map(|[_, close]| *close as usize + 1)
    };

    members.clear();
    let mut at = after(skip_spaces(start), b'{')?;
    loop {
        let name_end = string_end(at)?;
        let value = after(skip_spaces(name_end), b':')?;
        let value_end = if *bytes.get(value)? == b'"' {
            string_end(value)?
        } else {
            value + scalar_length(&bytes[value..])?
        };
        members.push((Cow::Borrowed(&bytes[at + 1..name_end - 1]), text.get(value..value_end)?));
        at = skip_spaces(value_end);
        match after(at, b',') {
            Some(next) => at = next,
            None => return (after(at, b'}')? == end).then_some(()),
        }
    }
}

/// The length of the number without an exponent, boolean or null that `bytes` starts with.
#[inline(always)]
fn scalar_length(bytes: &[u8]) -> Option<usize> {
    let digits = |from: usize| bytes[from..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let sign = usize::from(bytes[0] == b'-');
    let whole = match digits(sign) {
        0 => {
            return ["null", "true", "false"]
                .into_iter()
                .find(|word| bytes.starts_with(word.as_bytes()))
                .map(str::len);
        }
        count if count > 1 && bytes[sign] == b'0' => return None,
        count => sign + count,
    };
    if bytes.get(whole) != Some(&b'.') {
        return Some(whole);
    }
    Some(digits(whole + 1)).filter(|&decimals| decimals > 0).map(|decimals| whole + 1 + decimals)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    const MEMBER: &str = r#" ?"[a,:{é]{0,2}" ?: ?("[a,}]{0,2}"|-?[01]{1,2}(\.[0-9])?|null|true) ?"#;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, ..crate::testing::seeded() })]

        #[test]
        fn agrees_with_serde_json(members in prop::collection::vec(MEMBER, 1..4), damage in "[\",:{}1.e -]?", at in 0..60usize) {
            let mut text = format!("{{{}}}", members.join(","));
            let is_whole = damage.is_empty() || !text.is_char_boundary(at);
            if !is_whole {
                text.insert_str(at, &damage);
            }
            let quotes: Vec<u32> = text.match_indices('"').map(|(at, _)| at as u32).collect();
            let (mut fast, mut general) = (Vec::new(), Vec::new());
            let fast = super::read(&text, 0, text.len(), &quotes, &mut fast).map(|()| fast);
            let general = crate::formats::json_input::read_members(&text, &mut general).ok().map(|()| general);
            if fast.is_some() || is_whole {
                prop_assert_eq!(fast, general);
            }
        }
    }
}
