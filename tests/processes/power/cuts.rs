//! Every member loses power at once, under writes. `SHARDWRIGHT_POWER_CUTS` is the number of cuts in each test.

use std::path::Path;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::shadow::{Shadow, build_library};
use crate::harness::*;

/// Starts an initial member whose syncs go through the library.
pub fn start(cluster: &Cluster, id: &str, library: &Path, shadow: &Shadow) {
    let mut server = cluster.server(id, ["--members", &cluster.members_flag()]);
    server
        .env("LD_PRELOAD", library)
        .env("SHADOW", &shadow.folder);
    cluster.spawn(id, server);
}

fn cut_power_again_and_again(ids: &[&str], default_cuts: u64) {
    let cuts =
        std::env::var("SHARDWRIGHT_POWER_CUTS").map_or(default_cuts, |text| text.parse().unwrap());
    let cluster = Cluster::new(ids.len()).server_args("--snapshot-entries 60");
    let library = build_library(&cluster.path(""));
    let mut rng = StdRng::seed_from_u64(ids.len() as u64);
    let writers = Writers::start(&cluster);
    let (mut done, mut unsynced_bytes) = (0, 0);
    // A cut proves little unless the log had unsynced data.
    while done < cuts || unsynced_bytes == 0 {
        let shadows = Vec::from_iter(ids.iter().map(|id| Shadow::begin(&cluster.path(id))));
        // Sometimes a plain kill comes first, which leaves unsynced data for the next run to find.
        for _ in 0..rng.random_range(1..=2) {
            ids.iter()
                .zip(&shadows)
                .for_each(|(id, shadow)| start(&cluster, id, &library, shadow));
            writers.wait_for_more(rng.random_range(1..120));
            ids.iter().for_each(|id| cluster.signal(id, Signal::KILL));
            for id in ids.iter() {
                cluster.wait_for_exit(id);
            }
        }
        for shadow in shadows {
            unsynced_bytes += shadow.cut_power(&mut rng);
        }
        done += 1;
    }
    ids.iter().for_each(|id| cluster.start_member(id));
    let writes = writers.finish();
    println!(
        "{done} cuts put {unsynced_bytes} unsynced bytes of log at risk, among {writes} writes"
    );
}

#[test]
fn power_cuts_take_no_acknowledged_write_from_a_lone_member() {
    cut_power_again_and_again(&["m1"], 5);
}

#[test]
fn power_cuts_take_no_acknowledged_write_from_three_members() {
    cut_power_again_and_again(&["m1", "m2", "m3"], 2);
}
