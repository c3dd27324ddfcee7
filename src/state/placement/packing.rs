//! Reduces the memory that large maps take. imbl splits a full leaf in the middle, so keys that arrive in order leave
//! every leaf half empty.

use imbl::OrdMap;

/// A map this small has one leaf.
const LEAF: usize = 16;

/// Rebuilds a map with full leaves if a quarter of it or more is new since it had `before` entries, which keeps the
/// cost in proportion to the change.
pub(super) fn pack<K: Ord + Clone, V: Clone>(map: &mut OrdMap<K, V>, before: usize) {
    if map.len() <= LEAF || map.len().saturating_sub(before) < map.len() / 4 {
        return;
    }
    // Inserting every second key creates half-full leaves, and the remaining keys fill them.
    let entries: Vec<_> = map.iter().collect();
    let (evens, odds) = (entries.iter().step_by(2), entries[1..].iter().step_by(2));
    *map = evens
        .chain(odds.rev())
        .map(|&(key, value)| (key.clone(), value.clone()))
        .collect();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packing_keeps_every_entry_and_leaves_a_small_change_alone() {
        for size in 0..100_usize {
            let map: OrdMap<usize, usize> = (0..size).map(|key| (key, key * 7)).collect();
            let mut packed = map.clone();
            pack(&mut packed, size.saturating_sub(1));
            assert!(packed.ptr_eq(&map));
            pack(&mut packed, 0);
            assert_eq!(packed.ptr_eq(&map), size <= LEAF);
            assert!(packed.iter().eq(&map));
        }
    }
}
