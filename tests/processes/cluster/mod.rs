//! A cluster's main promises: even owners, and nothing lost or moved when its parts fail.

mod dev;
mod durability;
mod failover;
mod member_zones;
mod placement;
mod refusals;
mod restarts;
mod services;
mod standbys;
mod workers;
mod zones;
