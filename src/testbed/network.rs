//! Proxies in front of named servers, and the rules that say what passes from whom to whom.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::watch;

use super::{Process, relay, sender};

/// In a rule, stands for everyone, including callers that were never named.
pub const ANY: &str = "*";

/// What happens to bytes on their way. Where rules overlap, the later variant wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flow {
    /// They arrive this much later.
    Delay(Duration),
    /// They arrive when the rule is lifted.
    Hold,
    /// They vanish, and nobody is told. A connection that lost some closes when the rule is lifted.
    Drop,
}

/// A rule in force, for one direction.
pub struct Rule {
    from: String,
    to: String,
    flow: Flow,
    hits: AtomicU64,
}

impl Rule {
    /// How often traffic has met the rule.
    pub fn hits(&self) -> u64 {
        self.hits.load(Ordering::Relaxed)
    }
}

pub(super) type Rules = Vec<Arc<Rule>>;

/// The flow from one party to another, or `None` for a free one. Counts as a hit.
pub(super) fn meet(rules: &Rules, from: &str, to: &str) -> Option<Flow> {
    let names = |pattern: &str, name: &str| pattern == ANY || pattern == name;
    rules
        .iter()
        .filter(|rule| names(&rule.from, from) && names(&rule.to, to))
        .map(|rule| {
            rule.hits.fetch_add(1, Ordering::Relaxed);
            rule.flow
        })
        .max()
}

#[derive(Default)]
struct Shared {
    rules: watch::Sender<Rules>,
    processes: Mutex<BTreeMap<String, u32>>,
}

/// A set of proxies, on a thread of their own. Dropping it closes them.
pub struct Network {
    shared: Arc<Shared>,
    runtime: Option<Runtime>,
    handle: tokio::runtime::Handle,
}

impl Network {
    /// A network with no proxy and no rule.
    pub fn new() -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()?;
        Ok(Self {
            shared: Arc::default(),
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
        })
    }

    /// Opens a proxy for the server `name` at `target`, and returns the address to give out.
    pub fn expose(&self, name: &str, target: SocketAddr) -> io::Result<SocketAddr> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let _runtime = self.handle.enter();
        let listener = TcpListener::from_std(listener)?;
        let (shared, name) = (self.shared.clone(), name.to_owned());
        self.handle.spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((caller, _)) => {
                        tokio::spawn(serve(shared.clone(), caller, name.clone(), target));
                    }
                    // Out of descriptors, most likely: some will come free.
                    Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                }
            }
        });
        Ok(address)
    }

    /// Starts a process whose connections, and its descendants', come from `name`. Telling
    /// callers apart works on Linux only.
    pub fn start(&self, name: &str, command: &mut Command) -> io::Result<Process> {
        // Held throughout, so that even its first connection is recognised.
        let mut processes = self.shared.processes.lock();
        let process = Process::spawn(command)?;
        processes.insert(name.into(), process.id());
        Ok(process)
    }

    /// Applies `flow` to all bytes from `from` to `to`, whichever of them connected.
    pub fn impose(&self, from: &str, to: &str, flow: Flow) -> Arc<Rule> {
        let rule = Arc::new(Rule {
            from: from.into(),
            to: to.into(),
            flow,
            hits: AtomicU64::new(0),
        });
        self.shared
            .rules
            .send_modify(|rules| rules.push(rule.clone()));
        rule
    }

    /// Applies `flow` in both directions.
    pub fn between(&self, a: &str, b: &str, flow: Flow) -> [Arc<Rule>; 2] {
        [self.impose(a, b, flow), self.impose(b, a, flow)]
    }

    /// Ends one rule.
    pub fn lift(&self, rule: &Arc<Rule>) {
        self.shared
            .rules
            .send_modify(|rules| rules.retain(|other| !Arc::ptr_eq(other, rule)));
    }

    /// Ends every rule.
    pub fn heal(&self) {
        self.shared.rules.send_modify(Vec::clear);
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        // A plain drop blocks, which panics inside another runtime.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

async fn serve(
    shared: Arc<Shared>,
    caller: TcpStream,
    server_name: String,
    target: SocketAddr,
) -> io::Result<()> {
    let ports = (caller.peer_addr()?.port(), caller.local_addr()?.port());
    let rules = shared.rules.subscribe();
    let caller_name = tokio::task::spawn_blocking(move || {
        let processes: Vec<_> = shared.processes.lock().clone().into_iter().collect();
        sender::find(ports.0, ports.1, &processes).unwrap_or_default()
    })
    .await?;
    relay::run(caller, &caller_name, target, &server_name, rules).await
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};
    use std::time::Instant;

    use super::*;

    /// Both ends of a connection from `a` to `b`.
    fn connected() -> (Network, TcpStream, TcpStream) {
        let network = Network::new().unwrap();
        let us = ("a".to_owned(), std::process::id());
        network.shared.processes.lock().extend([us]);
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = network.expose("b", server.local_addr().unwrap()).unwrap();
        let a = TcpStream::connect(proxy).unwrap();
        (network, a, server.accept().unwrap().0)
    }

    fn pass(from: &mut TcpStream, to: &mut TcpStream) {
        let mut byte = [0];
        from.write_all(b"x").unwrap();
        to.read_exact(&mut byte).unwrap();
        assert_eq!(&byte, b"x");
    }

    /// Sends a byte into `flow` from `a` to `b`, and returns what `b` gets once it is lifted.
    fn after(flow: Flow) -> String {
        let (network, mut a, mut b) = connected();
        let rule = network.impose("a", "b", flow);
        a.write_all(b"sent").unwrap();
        let deadline = Instant::now() + Duration::from_secs(30);
        while rule.hits() == 0 {
            assert!(Instant::now() < deadline, "the rule was never met");
            std::thread::sleep(Duration::from_millis(1));
        }
        pass(&mut b, &mut a);
        b.set_nonblocking(true).unwrap();
        assert!(b.read(&mut [0]).is_err(), "neither bytes nor a close");
        b.set_nonblocking(false).unwrap();
        network.lift(&rule);
        drop(a);
        io::read_to_string(b).unwrap()
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn held_bytes_arrive_late_and_dropped_bytes_never_while_the_way_back_is_open() {
        assert_eq!(after(Flow::Hold), "sent");
        assert_eq!(after(Flow::Drop), "");
    }

    #[test]
    fn a_delay_holds_for_the_parties_that_it_names() {
        let (network, mut a, mut b) = connected();
        let delay = Duration::from_millis(50);
        let others = network.impose("c", "b", Flow::Drop);
        network.impose(ANY, "b", Flow::Delay(delay));
        let start = Instant::now();
        pass(&mut a, &mut b);
        assert!(start.elapsed() >= delay);
        assert_eq!(others.hits(), 0);
    }
}
