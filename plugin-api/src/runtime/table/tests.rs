use std::collections::BTreeMap;

use proptest::prelude::*;

use super::*;

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, ..crate::testing::seeded() })]

    #[test]
    fn agrees_with_a_plain_map(
        keys in prop::collection::vec((0..3000u32, prop::sample::select(&[0usize, 1, 11, 12, 40][..])), 0..6000),
        allowance in prop::sample::select(&[1usize, 60_000, 1 << 22][..]),
    ) {
        let append = |all: &mut Vec<usize>, more: Vec<usize>| {
            all.extend(more);
            Ok(())
        };
        let (mut table, mut queue) = (Table::new(allowance, append).unwrap(), Queue::new());
        let (mut expected, mut found) = (BTreeMap::<Vec<u8>, Vec<usize>>::new(), BTreeMap::new());
        let mut emit = |key: &[u8], values| append(found.entry(key.to_vec()).or_default(), values);
        for (position, (number, padding)) in keys.into_iter().enumerate() {
            let key = [&number.to_be_bytes()[..padding.min(4)], &vec![0; padding]].concat();
            expected.entry(key.clone()).or_default().push(position);
            let is_due = match position % 3 {
                0 => queue.push_encoded(|out| out.extend(&key), vec![position]),
                _ => queue.push(&key, vec![position]),
            };
            if is_due {
                table.absorb(&mut queue, &mut emit).unwrap();
            }
        }
        table.absorb(&mut queue, &mut emit).unwrap();
        table.empty(&mut emit).unwrap();
        prop_assert_eq!(found, expected);
    }
}

#[test]
fn nothing_is_lost_to_the_pages_that_emptying_frees() {
    let key = |number: u64| format!("{number:0width$}", width = number as usize % 60).into_bytes();
    let (mut table, mut queue) = (Table::new(64 << 20, crate::sum).unwrap(), Queue::new());
    let mut found = Vec::new();
    let mut emit = |key: &[u8], number| {
        found.push((key.to_vec(), number));
        Ok(())
    };
    for number in 0..200_000 {
        if queue.push(&key(number), number) || number == 199_999 {
            table.absorb(&mut queue, &mut emit).unwrap();
        }
    }
    table.empty(&mut emit).unwrap();
    assert!(found.into_iter().eq((0..200_000).map(|number| (key(number), number))));
}
