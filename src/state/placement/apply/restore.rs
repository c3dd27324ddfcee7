//! Makes a restored or recovered state safe to continue from.

use crate::state::placement::{Placement, Slot};

impl Placement {
    /// The log after this state is lost, and it may have granted channels to other nodes under higher tokens. So end
    /// all ownership, and grant none until one lease length has passed. Readers and segments are kept, and are checked
    /// against the nodes' reports.
    pub(in crate::state) fn jump(&mut self, amount: u64) {
        // No entry has these events, so a restore is a gap in the history. Its cause is kept for the next grants.
        self.recorded(0, 0, |placement| {
            placement.note_restore();
            placement.end_ownership(amount);
        });
    }

    fn end_ownership(&mut self, amount: u64) {
        for id in self.collections.keys().copied().collect::<Vec<_>>() {
            let end_all =
                |slot: &mut Slot| slot.assignments.clone().iter().for_each(|a| slot.end(a.id));
            self.edit_slots(id, |item, _| item.is_owner(), end_all);
            self.skip_channel_numbers(id);
        }
        let meta = &mut self.meta;
        meta.last_id = meta.last_id.saturating_add(amount);
        meta.last_token = meta.last_token.saturating_add(amount);
        meta.former_lease_ms = Some(meta.longest_lease_ms());
        meta.lease_generation = meta.lease_generation.wrapping_add(1);
        meta.owners_on_hold = true;
        self.bump_topology();
    }
}
