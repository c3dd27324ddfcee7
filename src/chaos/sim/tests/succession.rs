//! What one leader leaves unfinished for the next.

use super::cluster::*;
use crate::state::Command;
use crate::state::placement::{Fact, Facts};

/// The checks see to it that nobody is granted what `w1` still owns.
#[test]
fn an_expiry_from_an_earlier_term_ends_no_lease() {
    trial(|world| {
        world.serve(2, 2, 0);
        let node = world.placement().node_record("w1").unwrap();
        let expiry = Facts {
            term: world.leader().unwrap(),
            facts: vec![Fact::LeaseEnded {
                node: node.id,
                incarnation: node.incarnation,
                goodbye: false,
            }],
        };
        world.kill_leader(false);
        world.run_for(T);
        // The new leader has renewed the lease, and could not revoke it in time.
        world.network.trouble(&name("w1"), Way::ToWorker).held_until = world.now + T / 2;
        let _ = world.commit(Command::Observe(expiry));
        world.watch();
        world.run_for(T);
    });
}

#[test]
fn a_new_leader_counts_the_moves_in_flight_and_adds_none() {
    trial(|world| {
        world.workers.load_ms = 3000..6000;
        world.serve(4, 32, 0);
        let start = world.mark();
        world.start("w5");
        world.run_for(ms(1500));
        world.kill_leader(false);
        world.settled();
        assert_eq!(world.moves(start), [6, 6, 0], "acquired, released, lost");
    });
}
