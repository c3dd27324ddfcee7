//! Passes the locks of state directories between simulated workers.

use super::process_id::ProcessId;
use super::state_dirs::StateDir;
use super::world::{World, ms};
use crate::worker::core::{Holders, Input};

impl World {
    /// Gives a new process the directory of the process `beside`, or else one on a machine of its own.
    pub fn open_state_dir(&mut self, id: ProcessId, beside: Option<ProcessId>) {
        let all = &mut self.workers.state_dirs;
        if !all.enabled {
            return;
        }
        let shared = beside.and_then(|other| all.used_by.get(&other).copied());
        let index = shared.unwrap_or(all.dirs.len());
        all.dirs.extend(shared.is_none().then(StateDir::default));
        all.used_by.insert(id, index);
        let dir = &mut all.dirs[index];
        dir.users.push(id);
        if dir.users.len() == 1 {
            let proof = Input::Proof(dir.holders.predecessors());
            self.tell_worker(id, None, proof);
        }
    }

    /// Passes on the lock of a process that is ending. If its machine `reboots`, the record proves nothing any more.
    pub fn close_state_dir(&mut self, id: ProcessId, reboots: bool) {
        let Some((incarnation, welcome)) = self.workers.get_mut(id).map(|p| p.identity()) else {
            return;
        };
        let all = &mut self.workers.state_dirs;
        let Some(dir) = all.used_by.get(&id).map(|&index| &mut all.dirs[index]) else {
            return;
        };
        let held = dir.users.first() == Some(&id);
        dir.users.retain(|&user| user != id);
        if !held {
            return;
        }
        dir.holders.record(incarnation, welcome);
        if reboots {
            dir.holders = Holders::default();
        }
        if let Some(&next) = dir.users.first() {
            let proof = Input::Proof(dir.holders.predecessors());
            self.after(ms(20), move |world| world.tell_worker(next, None, proof));
        }
    }
}
