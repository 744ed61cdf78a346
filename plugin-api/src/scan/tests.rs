use proptest::prelude::*;

use super::*;

fn text() -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![any::<u8>(), prop::sample::select(&b"ab \t\r\n\0"[..])];
    prop::collection::vec(byte, 0..200)
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn words_match_a_plain_split(text in text(), cut in 0..200usize) {
        let length = cut.min(text.len());
        let plain = text[..length].split(|byte| matches!(byte, b' ' | 9..=13)).filter(|word| !word.is_empty());
        prop_assert_eq!(Words::new(&text, length).collect::<Vec<_>>(), plain.collect::<Vec<_>>());
    }

    #[test]
    fn lines_match_a_plain_split(text in text()) {
        use bstr::ByteSlice;
        let unified = text.replace("\r\n", "\n").replace("\r", "\n");
        let mut found = Vec::new();
        lines(&text, |line| found.push(&text[line]));
        prop_assert_eq!(found, unified.lines().collect::<Vec<_>>());
    }

    #[test]
    fn vector_code_matches_its_twin(text in text()) {
        let (mut fast, mut plain) = (Vec::new(), Vec::new());
        positions(&text, [0, b'a'], &mut fast);
        list_bits(&text, |chunk| portable::equal(chunk, [0, b'a']), &mut plain);
        prop_assert!(plain.iter().map(|&at| at as usize).eq((0..text.len()).filter(|&at| [0, b'a'].contains(&text[at]))));
        prop_assert_eq!(fast, plain);
        for start in 0..text.len() {
            let piece = &text[start..text.len().min(start + start % 40)];
            prop_assert_eq!(first_16(piece), portable::first_16(piece));
            for piece in [piece, &text[start..]] {
                prop_assert_eq!(find(piece, |byte| byte == text[0]), memchr::memchr(text[0], piece));
            }
            let (piece, mut target) = (&text[start..text.len().min(start + start % 80)], [0; 80]);
            put(&mut target, piece);
            prop_assert_eq!(&target[..piece.len()], piece);
            prop_assert_eq!(portable::find(&text[start..], |byte| byte == 0), memchr::memchr(0, &text[start..]));
            let mut other = [piece, b"a"].concat();
            prop_assert!(equal(piece, &other[..piece.len()]) && !equal(piece, &other));
            other[start % (piece.len() + 1)] ^= 1;
            prop_assert_eq!(equal(piece, &other[..piece.len()]), other.starts_with(piece));
            let mut joined = vec![7];
            append(&mut joined, piece);
            prop_assert_eq!(joined, [&[7], piece].concat());
        }
        if let Some(chunk) = text.first_chunk() {
            let [left, right] = [0, 8].map(|start| first_16(&chunk[start..]));
            for (left, right) in [(left, right), (left, left), (left, left ^ right >> 64)] {
                prop_assert_eq!(min_max(left, right), portable::min_max(left, right));
            }
            prop_assert_eq!(native::spaces(chunk), portable::spaces(chunk));
            let slots = bytemuck::pod_read_unaligned(&chunk[..16]);
            prop_assert_eq!(matching_slots(slots, 3, 1), portable::matching_slots(slots, 3, 1));
        }
    }
}
