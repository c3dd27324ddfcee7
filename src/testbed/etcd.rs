//! Real etcd servers, for the tests and benchmarks that compare with it.

use std::io;
use std::process::Command;

use super::port::Port;
use super::process_set::ProcessSet;

/// Starts the `etcd` on `PATH` as each initial member of `set`. The result reserves their peer ports.
pub fn start_etcd(set: &ProcessSet, args: &[&str]) -> io::Result<Vec<Port>> {
    let ids = set.initial_members();
    let ports = io::Result::<Vec<_>>::from_iter(ids.iter().map(|_| Port::reserve()))?;
    let peer_urls = ports
        .iter()
        .map(|port| format!("http://{}", port.address()));
    let members = ids.iter().zip(peer_urls);
    let cluster = Vec::from_iter(members.clone().map(|(id, url)| format!("{id}={url}"))).join(",");
    for (id, peer) in members {
        let client = format!("http://{}", set.address(id));
        let flags = format!(
            "--name {id} --data-dir {id} --initial-cluster {cluster} \
             --listen-client-urls {client} --advertise-client-urls {client} \
             --listen-peer-urls {peer} --initial-advertise-peer-urls {peer}"
        );
        let mut command = Command::new("etcd");
        command.args(flags.split(' ')).args(args);
        command.current_dir(set.path(""));
        set.spawn(id, command)?;
    }
    Ok(ports)
}
