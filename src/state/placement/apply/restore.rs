//! Makes a state from a backup, or from one survivor, safe to carry on from.

use crate::state::placement::Placement;

impl Placement {
    /// The history after this state is lost, and in it channels may have passed to other nodes
    /// under higher tokens. So every ownership ends here, and none begins until a lease has passed.
    /// Readers and segments stay, to be checked against what the nodes report.
    pub(in crate::state) fn jump(&mut self, amount: u64) {
        for id in self.collections.keys().copied().collect::<Vec<_>>() {
            self.edit_slots(
                id,
                |item, _| item.is_owner(),
                |slot| {
                    for id in slot.assignments.iter().map(|a| a.id).collect::<Vec<_>>() {
                        slot.end(id);
                    }
                },
            );
        }
        let meta = &mut self.meta;
        meta.last_id = meta.last_id.saturating_add(amount);
        meta.last_token = meta.last_token.saturating_add(amount);
        meta.former_lease_ms = Some(meta.longest_lease_ms());
        meta.lease_generation = meta.lease_generation.wrapping_add(1);
        meta.owners_on_hold = true;
        self.touch_topology();
    }
}
