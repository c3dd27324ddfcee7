//! Moves items between zones, for as long as that lowers the zones' term of the cost.

use super::loads::GroupLoads;

/// Moves items from zones above their band to zones below it. Returns whether any moved.
pub(super) fn spread(loads: &mut GroupLoads<'_>) -> bool {
    let mut moved = false;
    while !loads.zones.is_even()
        && let Some((item, to)) = best_move(loads)
    {
        loads.move_item(item, to);
        moved = true;
    }
    moved
}

/// From the best node of the zone that most needs to give, to the best of the one that most needs to take.
fn best_move(loads: &mut GroupLoads<'_>) -> Option<(u32, u32)> {
    let rank = |loads: &GroupLoads<'_>, pos, count| {
        let zone = loads.group.zone(loads.at(pos).node)?;
        Some((
            loads.zones.delta(zone, count),
            loads.score(pos, count),
            zone,
        ))
    };
    let sources = loads
        .positions()
        .filter(|&pos| loads.at(pos).has_candidates());
    let (gain, source, from) = sources.filter_map(|pos| rank(loads, pos, -1)).min()?;
    loads.sort(source.pos);
    let targets = loads.positions().filter_map(|pos| rank(loads, pos, 1));
    let targets = targets.filter(|&(cost, _, zone)| zone != from && gain + cost < 0);
    let moves = targets.filter_map(|target| {
        let mut candidates = loads.at(source.pos).candidates().iter();
        let candidate = candidates.find(|candidate| loads.admits(target.1.pos, candidate.item))?;
        Some((target, candidate.item))
    });
    moves.min().map(|((_, target, _), item)| (item, target.pos))
}
