//! Nothing acknowledged is lost, whatever is killed.

use std::collections::BTreeSet;
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use shardwright::ErrorKind;
use shardwright::client::{Client, ClientOptions};

use crate::harness::*;

/// Creates collections until `enough`, and returns those that were acknowledged.
fn write(cluster: &Cluster, prefix: &str, enough: impl Fn(usize) -> bool) -> BTreeSet<String> {
    block_on(async {
        let client = cluster.client();
        let mut acknowledged = BTreeSet::new();
        for name in (0..).map(|n| format!("{prefix}-{n}")) {
            if enough(acknowledged.len()) {
                break;
            }
            match client.create_collection(&name, 1).await {
                Ok(_) => drop(acknowledged.insert(name)),
                // A write that was applied twice would find its own name taken.
                Err(error) => assert_eq!(error.kind(), ErrorKind::Unknown, "{error}"),
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        acknowledged
    })
}

/// Checks that each member has all of `acknowledged`, and that their states are the same.
fn check_all_members_hold(cluster: &Cluster, members: &[&str], acknowledged: &BTreeSet<String>) {
    cluster.wait_for_members(members.len());
    for member in members {
        let options = ClientOptions::new([cluster.address(member)]).discover(false);
        let list = async {
            Client::with_options(options.timeout(TIMEOUT))?
                .collections()
                .await
        };
        let held = block_on(list)
            .unwrap()
            .into_iter()
            .map(|c| c.name)
            .collect();
        assert_eq!(acknowledged.difference(&held).next(), None, "{member}");
    }
    until("digests at one index", || {
        let digests = column(&cluster.json("member list"), "digest");
        let first = &digests[0];
        let same_index = rows(&digests)
            .iter()
            .all(|digest| digest["index"] == first["index"]);
        assert!(
            !same_index || rows(&digests).iter().all(|digest| digest == first),
            "{digests}"
        );
        same_index && first["index"].as_u64() >= Some(acknowledged.len() as u64)
    });
}

#[test]
fn acknowledged_changes_survive_the_death_of_all_members_and_the_loss_of_sled() {
    let cluster = Cluster::start_with(3, "--snapshot-entries 40");
    let mut acknowledged = BTreeSet::new();
    let sled = |member| cluster.path(member).join("sled");
    let damages: [&dyn Fn(&'static str); 3] = [
        &|_| {},
        &|member| fs::remove_dir_all(sled(member)).unwrap(),
        &|member| {
            let file = sled(member).join("db");
            let bytes = fs::read(&file).unwrap().into_iter().enumerate();
            fs::write(
                file,
                Vec::from_iter(bytes.map(|(at, byte)| byte ^ u8::from(at % 97 == 0))),
            )
            .unwrap();
        },
    ];
    for (round, damage) in damages.into_iter().enumerate() {
        acknowledged.extend(write(&cluster, &format!("r{round}"), |count| count == 50));
        MEMBERS.into_iter().for_each(|member| cluster.kill(member));
        MEMBERS.into_iter().for_each(damage);
        MEMBERS
            .into_iter()
            .for_each(|member| cluster.restart(member));
        check_all_members_hold(&cluster, &MEMBERS, &acknowledged);
    }
}

#[test]
fn a_member_that_was_down_across_a_purge_of_the_log_catches_up_by_snapshot() {
    let cluster = Cluster::start_with(3, "--snapshot-entries 20");
    let absent = cluster.followers().remove(0);
    cluster.kill(&absent);
    let acknowledged = write(&cluster, "c", |count| count == 100);
    let earlier = cluster.log(&absent).len();
    cluster.restart(&absent);
    check_all_members_hold(&cluster, &MEMBERS, &acknowledged);
    assert!(cluster.log(&absent)[earlier..].contains("installing a snapshot"));
}

/// `SHARDWRIGHT_TEST_KILLS=50` gives the test its full length.
fn writes_survive_kills(members: &[&str]) {
    let kills = std::env::var("SHARDWRIGHT_TEST_KILLS").map_or(6, |n| n.parse().unwrap());
    let cluster = Cluster::start_with(members.len(), "--snapshot-entries 200");
    let (cluster, done) = (&cluster, &AtomicBool::new(false));
    let acknowledged = std::thread::scope(|scope| {
        let writers = ["a", "b", "c", "d"].map(|prefix| {
            scope.spawn(move || {
                write(cluster, prefix, |count| {
                    count > 0 && done.load(Ordering::Relaxed)
                })
            })
        });
        let killer = scope.spawn(move || {
            let mut random = StdRng::seed_from_u64(29);
            for _ in 0..kills {
                cluster.restart(members[random.random_range(..members.len())]);
                cluster.leader();
                // Varies the moment of the next kill.
                std::thread::sleep(Duration::from_millis(random.random_range(0..300)));
            }
        });
        let killed = killer.join();
        done.store(true, Ordering::Relaxed);
        killed.unwrap();
        writers
            .into_iter()
            .flat_map(|writer| writer.join().unwrap())
            .collect()
    });
    check_all_members_hold(cluster, members, &acknowledged);
}

#[test]
fn members_that_are_killed_again_and_again_agree_and_hold_each_write_once() {
    writes_survive_kills(&MEMBERS);
}

#[test]
fn a_lone_member_that_is_killed_again_and_again_holds_each_write_once() {
    writes_survive_kills(&MEMBERS[..1]);
}
