//! The sizes of batches, budgets and steps. A simulated cluster is far smaller than the real ones,
//! so most seeds shrink them, or their paths would never meet a fault.

use super::world::World;
use crate::leader::core;
use crate::model::Setting;
use crate::model::change::Change;
use crate::plan;
use crate::state::kv::STEP_KEYS;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub leader: core::Limits,
    pub store_step_keys: u32,
    /// `None` leaves workers as they ship.
    pub reports_per_message: Option<usize>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            leader: core::Limits::default(),
            store_step_keys: STEP_KEYS,
            reports_per_message: None,
        }
    }
}

impl World {
    /// Draws each limit apart from the others. Leaders and workers that start from now on have them.
    pub fn shrink_limits(&mut self) {
        let Limits { leader, .. } = Limits::default();
        self.limits = Limits {
            leader: core::Limits {
                teardown_step: self.shrink(leader.teardown_step, [1, 3, 10]),
                work_budget: self.shrink(leader.work_budget, [1, 4, 16]),
                command_bytes: self.shrink(leader.command_bytes, [1, 1500, 4000]),
                fact_bytes: self.shrink(leader.fact_bytes, [1, 100, 400]),
                plan: plan::Limits {
                    batch_items: self.shrink(leader.plan.batch_items, [1, 8, 30]),
                    turn_items: self.shrink(leader.plan.turn_items, [1, 16, 60]),
                    decision_steps: self.shrink(leader.plan.decision_steps, [1, 3, 10]),
                },
            },
            store_step_keys: self.shrink(STEP_KEYS, [1, 2, 5]),
            reports_per_message: self.shrink(None, [1, 3, 10].map(Some)),
        };
        let history = self.shrink(self.placement().meta.settings.kv_history, [1, 5, 50]);
        let settings = vec![Setting::KvHistory(history)];
        let _ = self.change(Change::Configure { settings });
    }

    fn shrink<T: Copy>(&mut self, real: T, [a, b, c]: [T; 3]) -> T {
        self.pick(&[real, a, b, c]).unwrap_or(real)
    }
}
