//! What the planner knows about the cluster. The rules, the checkers and `explain` all read it.

mod arrivals;
mod backoff;
mod cluster;
mod crashes;
mod health;
mod ignored;
mod lost_zones;
mod moves;
mod nodes;
mod owner_failures;
mod relief;
mod replica_totals;
mod reserved;
mod shares;
mod slow_loads;
mod standbys;
mod usage;
mod zone_loads;
mod zones;

pub(super) use backoff::Attempts;
pub(super) use cluster::ClusterView;
pub(super) use moves::{MoveQueue, PlannedMove, Priority};
pub(super) use nodes::Pool;
pub(super) use shares::Share;
pub(super) use standbys::{StandbyStatus, StandbyWait};
pub(super) use usage::NodeUsage;
pub(super) use zone_loads::DealtLoad;
pub(super) use zones::{ZoneId, ZonePool, ZoneSet};
