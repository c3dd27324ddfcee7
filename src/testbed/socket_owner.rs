//! Finds which process opened a loopback connection, from Linux's `/proc`. All callers of a
//! member dial one address, so nothing on the wire tells them apart.

use std::fs;
use std::path::PathBuf;

/// Which of `processes`, or of their descendants, holds the connection between these ports.
pub(super) fn find(from_port: u16, to_port: u16, processes: &[(String, u32)]) -> Option<String> {
    let socket = ["/proc/net/tcp", "/proc/net/tcp6"]
        .into_iter()
        .find_map(|table| socket(&fs::read_to_string(table).ok()?, from_port, to_port))?;
    let (name, _) = processes.iter().find(|(_, pid)| holds(*pid, &socket))?;
    Some(name.clone())
}

/// What a descriptor of that connection links to.
fn socket(table: &str, from_port: u16, to_port: u16) -> Option<PathBuf> {
    let (from, to) = (format!(":{from_port:04X}"), format!(":{to_port:04X}"));
    table
        .lines()
        .filter(|line| line.contains(&from))
        .find_map(
            |line| match line.split_whitespace().collect::<Vec<_>>()[..] {
                [_, local, remote, _, _, _, _, _, _, inode, ..]
                    if local.ends_with(&from) && remote.ends_with(&to) && inode != "0" =>
                {
                    Some(format!("socket:[{inode}]").into())
                }
                _ => None,
            },
        )
}

fn holds(pid: u32, socket: &PathBuf) -> bool {
    entries(pid, "fd").any(|fd| fs::read_link(fd).is_ok_and(|target| target == *socket))
        || entries(pid, "task")
            .filter_map(|task| fs::read_to_string(task.join("children")).ok())
            .any(|children| {
                let mut children = children.split_whitespace().flat_map(str::parse);
                children.any(|child| holds(child, socket))
            })
}

fn entries(pid: u32, folder: &str) -> impl Iterator<Item = PathBuf> {
    let listing = fs::read_dir(format!("/proc/{pid}/{folder}"));
    listing.into_iter().flatten().flatten().map(|e| e.path())
}
