//! Which small files to merge. Only files of like size are, so that a row is copied a few times at most.

use std::collections::BTreeMap;

/// Files within this factor of each other are of like size.
const TIER_WIDTH: usize = 8;

/// The first `at_least` or more files of the smallest tier that has so many, as far as they fit in `target` bytes.
pub fn small_files<T>(files: impl IntoIterator<Item = (T, usize)>, at_least: usize, target: usize) -> Vec<T> {
    let largest = target / 8;
    let mut tiers = BTreeMap::<_, Vec<_>>::new();
    for (file, bytes) in files.into_iter().filter(|(_, bytes)| *bytes <= largest) {
        // A Parquet file has a few kilobytes that do not shrink with its rows.
        tiers
            .entry((largest / bytes.max(64 << 10).min(largest).max(1)).ilog(TIER_WIDTH))
            .or_default()
            .push((file, bytes));
    }
    let tier = tiers.into_values().rev().find(|tier| tier.len() >= at_least).unwrap_or_default();
    let fit = tier.into_iter().scan(0, |sum, (file, bytes)| {
        *sum += bytes;
        (*sum <= target).then_some(file)
    });
    fit.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_stay_few_and_are_copied_little() {
        let (mut files, mut copied) = (Vec::new(), 0);
        for _ in 0..20_000 {
            files.push(10_000);
            let chosen = small_files(files.iter().copied().enumerate(), 8, 64 << 20);
            let merged: usize = chosen.iter().rev().map(|at| files.remove(*at)).sum();
            files.extend((merged > 0).then_some(merged));
            copied += merged;
            assert!(files.len() < 50);
        }
        assert!(copied <= 4 * 20_000 * 10_000);
    }
}
