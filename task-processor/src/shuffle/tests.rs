//! The shuffle against a `BTreeMap`, under budgets small enough to force spills and merge passes.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Keys that share long prefixes, repeat, end in zeros and are prefixes of each other.
fn key() -> impl Strategy<Value = Vec<u8>> {
    let stem = prop::sample::select(&[0usize, 0, 0, 7, 9, 10, 14, 21, 24, 40, 1100, 3400][..]);
    let tail = prop::collection::vec(prop::sample::select(&[0u8, 1, b'a', b'b', 255][..]), 0..6);
    (stem, tail).prop_map(|(stem, tail)| [vec![b'a'; stem], tail].concat())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn keys_leave_sorted_and_values_in_input_order(
        records in prop::collection::vec((key(), prop_oneof![200 => 0..200usize, 1 => 0..70_000usize]), 0..4000),
        memory in prop::sample::select(&[200usize << 10, 1 << 20, 64 << 20][..]),
        writers in 1..4usize,
        partitions in 1..4usize,
        split_length in 1..900usize,
        ordered: bool,
    ) {
        let folder = tempfile::tempdir().unwrap();
        let job = Job::for_test(folder.path(), 2, memory);
        let shuffle = Shuffle::new(&job, MemoryPlan::new(memory, 2, false), partitions, ordered);
        let mut expected = BTreeMap::<Vec<u8>, Vec<u8>>::new();
        let entries: Vec<_> = records.into_iter().enumerate().map(|(position, (key, padding))| {
            let mark = ((key.len() % partitions) as u16).to_be_bytes();
            let key = [&mark[..entries::partition_width(partitions)], &key].concat();
            let payload = [position.to_be_bytes().to_vec(), vec![7; padding]].concat();
            expected.entry(key.clone()).or_default().extend(&payload);
            (key, payload)
        }).collect();

        // Without sequence numbers, only one writer's order is kept.
        let mut writers: Vec<_> = (0..if ordered { writers } else { 1 }).map(|_| shuffle.writer().unwrap()).collect();
        let mut splits: Vec<_> = entries.chunks(split_length).enumerate().collect();
        splits.sort_by_key(|&(sequence, _)| ordered && sequence % 5 == 1);
        for (sequence, split) in splits {
            let turn = sequence % writers.len();
            writers[turn].set_sequence(sequence as Sequence).unwrap();
            split.iter().for_each(|(key, payload)| writers[turn].push(key, payload).unwrap());
        }
        let runs = shuffle.narrow(writers.iter_mut().flat_map(|writer| writer.finish().unwrap()).collect()).unwrap();

        let mut found = Vec::<(Vec<u8>, Vec<u8>)>::new();
        for range in shuffle.ranges(&runs, |key| Ok(key.len())).unwrap() {
            let (mut merge, range_start) = (shuffle.merge(&runs, &range).unwrap(), found.len());
            while let Some(entry) = merge.next().unwrap() {
                let (key, payload) = (entry.key(), entry.payload());
                prop_assert!(partitions == 1 || usize::from(key[1]) == range.partition);
                match found[range_start..].last_mut() {
                    Some((last, values)) if last == key => values.extend(payload),
                    _ => found.push((key.to_vec(), payload.to_vec())),
                }
            }
            range.end.iter().for_each(|end| runs.iter().for_each(|run| run.release_below(end)));
        }
        prop_assert!(found.into_iter().eq(expected));
    }
}
