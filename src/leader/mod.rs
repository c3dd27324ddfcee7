//! What only the leader runs: leases, the checker loop and the command streams.
