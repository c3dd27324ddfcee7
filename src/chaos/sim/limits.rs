//! The sizes of batches, budgets and steps. A simulated cluster is far smaller than a real one, so
//! most seeds shrink them. Otherwise the code that splits work would never meet a fault.

use rand::Rng;
use rand::rngs::SmallRng;

use crate::leader::core;
use crate::plan;
use crate::state::kv::STEP_KEYS;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub leader: core::Limits,
    pub store_step_keys: u32,
    /// `None` keeps the workers' default.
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

impl Limits {
    /// Draws each limit independently: the real one, or one of three small ones.
    pub fn shrunk(rng: &mut SmallRng) -> Self {
        let Self { leader, .. } = Self::default();
        Self {
            leader: core::Limits {
                teardown_step: shrink(rng, leader.teardown_step, [1, 3, 10]),
                work_budget: shrink(rng, leader.work_budget, [1, 4, 16]),
                command_bytes: shrink(rng, leader.command_bytes, [1, 1500, 4000]),
                fact_bytes: shrink(rng, leader.fact_bytes, [1, 100, 400]),
                plan: plan::Limits {
                    batch_items: shrink(rng, leader.plan.batch_items, [1, 8, 30]),
                    round_items: shrink(rng, leader.plan.round_items, [1, 16, 60]),
                    decision_steps: shrink(rng, leader.plan.decision_steps, [1, 3, 10]),
                },
            },
            store_step_keys: shrink(rng, STEP_KEYS, [1, 2, 5]),
            reports_per_message: shrink(rng, None, [1, 3, 10].map(Some)),
        }
    }
}

pub(super) fn shrink<T: Copy>(rng: &mut SmallRng, real: T, [a, b, c]: [T; 3]) -> T {
    [real, a, b, c][rng.random_range(0..4_u32) as usize]
}
