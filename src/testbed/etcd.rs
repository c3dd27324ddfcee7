//! Real etcd servers, for the tests and benchmarks that compare with it.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::port::Port;
use super::process_set::ProcessSet;

/// The path of `etcd` or `etcdctl`, of the version that the etcd API is compared with. The first call on a machine
/// builds them with Go. The working directory must be the repository, as it is under Cargo.
pub fn etcd_program(name: &str) -> io::Result<PathBuf> {
    let mut build = Command::new("tests/etcd/build");
    let built = build.stderr(Stdio::inherit()).output()?;
    if !built.status.success() {
        return Err(io::Error::other("tests/etcd/build failed: it needs Go"));
    }
    let directory = String::from_utf8(built.stdout).map_err(io::Error::other)?;
    Ok(Path::new(directory.trim_end()).join(name))
}

/// Starts etcd as each initial member of `set`. The result reserves their peer ports.
pub fn start_etcd(set: &ProcessSet, args: &[&str]) -> io::Result<Vec<Port>> {
    let program = etcd_program("etcd")?;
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
        let mut command = Command::new(&program);
        command.args(flags.split(' ')).args(args);
        command.current_dir(set.path(""));
        set.spawn(id, command)?;
    }
    Ok(ports)
}
