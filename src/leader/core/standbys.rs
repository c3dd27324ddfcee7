//! Turns the lag that standbys report into their rank, which is all that enters the log.
//!
//! A standby leaves a rank at a quarter of the lag at which it entered it, so a lag that varies around a limit changes
//! nothing.

use crate::model::protocol::Status;
use crate::state::placement::{Phase, Reported};

const BEHIND_MS: u64 = 1_000;
const FAR_BEHIND_MS: u64 = 16_000;

/// What to record for a standby in `phase`, if anything. `None` for the status means that the node lacks it.
pub(super) fn to_record(phase: Phase, status: Option<&Status>) -> Option<Reported> {
    let lag_ms = match status {
        None if phase == Phase::Warming => return None,
        None | Some(Status::Released) => return Some(Reported::Released),
        Some(Status::Failed(error)) => return Some(Reported::Failed(error.clone())),
        Some(Status::Lagging {
            error: Some(error), ..
        }) => return Some(Reported::CatchUpFailed(error.clone())),
        Some(Status::Loading | Status::Serving | Status::Releasing) => return None,
        Some(Status::Lagging { lag_ms, .. }) => *lag_ms,
        Some(Status::Prepared) => 0,
    };
    let reaches = |limit: u64, already: bool| lag_ms >= if already { limit / 4 } else { limit };
    let is_far = phase == Phase::FarBehind;
    let (next, reported) = if reaches(FAR_BEHIND_MS, is_far) {
        (Phase::FarBehind, Reported::FarBehind)
    } else if reaches(BEHIND_MS, is_far || phase == Phase::Behind) {
        (Phase::Behind, Reported::Behind)
    } else {
        (Phase::Standby, Reported::Prepared)
    };
    (next != phase).then_some(reported)
}
