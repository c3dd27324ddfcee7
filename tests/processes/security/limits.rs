//! The limits of a member's port, and the page of the manual that states every limit.

use std::collections::BTreeMap;
use std::fs;

use tonic::Code;

use crate::harness::*;

fn read(path: &str) -> String {
    fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).expect(path)
}

/// The constants of a source file that are written as `N`, `N * M` or `N << M`.
fn constants(file: &str) -> BTreeMap<String, Option<u64>> {
    let value = |text: &str| {
        let number = |word: &str| word.replace('_', "").parse::<u64>().ok();
        match text.split(' ').collect::<Vec<_>>()[..] {
            [n] => number(n),
            [n, "*", m] => Some(number(n)? * number(m)?),
            [n, "<<", m] => Some(number(n)? << number(m)?),
            _ => None,
        }
    };
    let constant = |line: &str| {
        let (name, rest) = line.split_once("const ")?.1.split_once(':')?;
        Some((
            name.to_owned(),
            value(rest.split_once("= ")?.1.strip_suffix(';')?),
        ))
    };
    read(&format!("src/{file}"))
        .lines()
        .filter_map(constant)
        .collect()
}

#[test]
fn the_manual_states_every_limit_as_the_code_has_it() {
    let manual = read("docs/limits.md");
    for marked in manual.split(" -->").filter(|part| part.contains(".rs ")) {
        let mut words = marked.rsplit(' ').filter(|&word| word != "<!--");
        let (name, file) = (words.next().unwrap(), words.next().unwrap());
        let (number, unit) = match words.next().unwrap() {
            "KiB" => (words.next().unwrap(), 1 << 10),
            "MiB" => (words.next().unwrap(), 1 << 20),
            number => (number, 1),
        };
        let stated = number.replace(',', "").parse::<u64>().unwrap() * unit;
        assert_eq!(
            constants(file).get(name),
            Some(&Some(stated)),
            "{file} {name}"
        );
    }
    for file in ["model/limits.rs", "model/kv/limits.rs"] {
        for name in constants(file).keys() {
            assert!(
                manual.contains(&format!("<!-- {file} {name} -->")),
                "docs/limits.md lacks {name}"
            );
        }
    }
}

#[test]
fn a_message_past_its_limit_is_refused_before_it_is_sent() {
    let cluster = Cluster::start(1);
    let caller = cluster.http("m1");
    for (path, limit) in [
        ("/shardwright.v1.Placement/EditSegments", 16 << 20),
        ("/shardwright.v1.Cluster/GetStatus", 4 << 20),
        ("/shardwright.store.v1.Store/Write", 4 << 20),
        ("/etcdserverpb.KV/Put", 2 << 20),
        ("/etcdserverpb.Watch/Watch", 2 << 20),
        ("/etcdserverpb.Lease/LeaseKeepAlive", 2 << 20),
        ("/v3lockpb.Lock/Lock", 2 << 20),
        ("/etcdserverpb.Auth/Authenticate", 4 << 10),
        ("/grpc.health.v1.Health/Check", 4 << 10),
    ] {
        let code = |length| caller.announce(path, length).unwrap().code();
        let too_large = match path.contains("pb.") {
            true => Code::ResourceExhausted,
            false => Code::OutOfRange,
        };
        assert_eq!(code(limit + 1), too_large, "{path}");
        // At the limit the member waits for the message, and finds it cut short.
        assert_eq!(code(limit), Code::Internal, "{path}");
    }
}

#[test]
fn members_that_shed_all_clients_still_elect_a_leader_and_accept_their_nodes() {
    let cluster = Cluster::start_with(3, "--max-connections 4");
    cluster.worker("w1", "");
    cluster.run("collection create books --channels 2 --wait");
    let (leader, followers) = (cluster.leader(), cluster.followers());
    let mut idle_clients = Vec::new();
    for member in &followers {
        // Two refusals, since a short-lived connection could cause one.
        let mut refusals = 0;
        until("clients to be turned away", || {
            let client = cluster.http(member);
            refusals += usize::from(client.get("/").unwrap().status == 503);
            idle_clients.push(client);
            refusals >= 2
        });
    }

    cluster.kill(&leader);
    until("the node to find a new leader", || {
        let metrics = |member: &String| cluster.http(member).page("/metrics");
        followers
            .iter()
            .map(metrics)
            .any(|page| page.contains("\nshardwright_node_streams 1\n"))
    });
    drop(idle_clients);
    cluster.run("wait");
}
