//! The mode with no segments, while its channels are split and merged.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;

use shardwright::Token;

use super::example::journal::Journal;
use super::example::logs::Posting;
use super::example::{COLLECTION, query};
use super::nodes::{NODES, start_node};
use crate::harness::*;

const CLIENTS: u64 = 4;
const ACCOUNTS_PER_CLIENT: usize = 16;

/// Stops the clients when it is dropped, so that a failed test ends.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// Deposits into accounts that only it uses, so every answer has one right value. Ends by reading them all.
async fn run_client(
    client: shardwright::Client,
    number: u64,
    stop: &AtomicBool,
    deposits: &AtomicU64,
) {
    let router = client
        .with_timeout(TIMEOUT)
        .router(COLLECTION)
        .await
        .unwrap();
    let (mut expected, name) = ([0i128; ACCOUNTS_PER_CLIENT], |index: usize| {
        format!("account-{number}-{index}")
    });
    for (index, amount) in (0..ACCOUNTS_PER_CLIENT).cycle().zip(1i64..) {
        if stop.load(SeqCst) {
            break;
        }
        let balance = query::ask_owner(&router, &name(index), Some(amount))
            .await
            .unwrap();
        expected[index] += i128::from(amount);
        assert_eq!(balance, expected[index], "{}", name(index));
        deposits.fetch_add(1, SeqCst);
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    }
    for (index, expected) in expected.into_iter().enumerate() {
        let balance = query::ask_owner(&router, &name(index), None).await.unwrap();
        assert_eq!(balance, expected, "{} at the end", name(index));
    }
}

/// The newest channel that has an owner, and its node.
fn newest_owner(cluster: &Cluster) -> (u64, String) {
    eventually("an owner", || {
        let (channel, owner) = cluster.owners(COLLECTION).pop_last()?;
        Some((channel, owner.node))
    })
}

fn channels(cluster: &Cluster) -> Vec<serde_json::Value> {
    rows(&cluster.json("routes ledger")["channels"]).to_vec()
}

#[test]
fn every_balance_stays_exact_from_4_channels_to_13_and_back_under_load_and_kills() {
    let cluster = Cluster::start(3);
    cluster.run("config set lease 3s join-window 200ms");
    NODES
        .iter()
        .for_each(|id| start_node(&cluster, id, "--no-segments"));
    cluster.wait_for_nodes(NODES.len());
    cluster.run("collection create ledger --channels 4 --standbys 1 --wait");

    let (stop, deposits) = (&AtomicBool::new(false), &AtomicU64::new(0));
    thread::scope(|scope| {
        let _stop = Stop(stop);
        let spawn = |number| {
            let endpoints = cluster.endpoints();
            scope.spawn(move || {
                block_on(async {
                    run_client(
                        shardwright::Client::new(endpoints).unwrap(),
                        number,
                        stop,
                        deposits,
                    )
                    .await
                })
            })
        };
        let clients = Vec::from_iter((0..CLIENTS).map(spawn));
        let more_deposits = || {
            let wanted = deposits.load(SeqCst) + CLIENTS * ACCOUNTS_PER_CLIENT as u64;
            until("more deposits", || {
                assert!(
                    !clients.iter().any(|client| client.is_finished()),
                    "a client failed"
                );
                deposits.load(SeqCst) >= wanted
            });
        };
        more_deposits();
        cluster.run("collection alter ledger --elastic");

        for count in [13, 4] {
            // A frozen owner holds the reshard up, so the kills that follow fall in the middle of it.
            let (_, frozen) = newest_owner(&cluster);
            cluster.freeze(&frozen);
            cluster.run(format!("collection reshard ledger --channels {count}"));
            let killed = NODES.into_iter().find(|node| *node != frozen).unwrap();
            cluster.kill(killed);
            let leader = cluster.leader();
            cluster.kill(&leader);
            cluster.restart(killed);
            cluster.restart(&leader);
            until("the frozen node to lose its channels", || {
                cluster
                    .owners(COLLECTION)
                    .values()
                    .all(|owner| owner.node != frozen)
            });
            cluster.thaw(&frozen);
            let (_, killed) = newest_owner(&cluster);
            cluster.kill(&killed);
            cluster.restart(&killed);
            until("the reshard", || channels(&cluster).len() == count);
            cluster.wait_for_nodes(NODES.len());
            cluster.run("wait");
            more_deposits();
        }
    });
    let ends = |route: &serde_json::Value| {
        (
            route["range"]["first"].clone(),
            route["range"]["last"].clone(),
        )
    };
    let whole: (serde_json::Value, serde_json::Value) =
        ("0".repeat(16).into(), "f".repeat(16).into());
    assert_eq!(
        Vec::from_iter(channels(&cluster).iter().map(ends)),
        vec![whole; 4]
    );
}

#[test]
fn the_journal_refuses_a_retired_channels_token_once_its_successor_has_fenced_it() {
    let dir = tempfile::tempdir().unwrap();
    let deposit = |id: u64| {
        vec![(
            id,
            Posting {
                account: "alice".into(),
                amount: 5,
            },
        )]
    };
    let fence = |token| Journal::fence(dir.path(), "channel-0", Token(token)).unwrap();
    let (mut parent, _) = fence(1);
    parent.append(Token(1), deposit(1)).unwrap();
    assert_eq!(fence(3).1.len(), 1);
    assert!(parent.append(Token(1), deposit(2)).is_err());
    // The other child comes later, with a lower token, and finds the same.
    assert_eq!(fence(2).1.len(), 1);
}
