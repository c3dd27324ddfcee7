//! Connects to a host by name, so that neither a slow look-up nor a dead address blocks other work.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

/// How long to wait for a look-up or a connection before also trying the fallback, as in RFC 8305.
const FALLBACK_DELAY: Duration = Duration::from_millis(250);
/// Past this many hosts, those that are not being looked up are forgotten.
const MAX_HOSTS: usize = 256;

type LookupFn = dyn Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync;
type LookupResult = Result<Vec<IpAddr>, String>;
type PendingLookup = watch::Receiver<Option<LookupResult>>;

/// Looks each host up once at a time, on a thread of its own. A look-up can't be cancelled, so on tokio's blocking
/// threads the attempts to reach one host would pile up until nothing else could run there.
#[derive(Clone)]
pub(super) struct Resolver {
    look_up: Arc<LookupFn>,
    hosts: Arc<Mutex<HashMap<String, Host>>>,
}

#[derive(Default)]
struct Host {
    pending: Option<PendingLookup>,
    /// The addresses from the last successful look-up.
    known: Option<Vec<IpAddr>>,
}

impl Default for Resolver {
    fn default() -> Self {
        Self::new(|host| {
            Ok((host, 0)
                .to_socket_addrs()?
                .map(|found| found.ip())
                .collect())
        })
    }
}

impl std::fmt::Debug for Resolver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Resolver").finish_non_exhaustive()
    }
}

impl Resolver {
    pub(super) fn new(
        look_up: impl Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync + 'static,
    ) -> Self {
        Self {
            look_up: Arc::new(look_up),
            hosts: Arc::default(),
        }
    }

    /// Tries each of the host's addresses in turn, without giving up the earlier ones, and keeps the first that
    /// connects.
    pub(super) async fn connect(&self, host: &str, port: u16) -> io::Result<TcpStream> {
        let mut waiting = self.resolve(host).await?.into_iter();
        let (mut attempts, mut first_error) = (FuturesUnordered::new(), None);
        loop {
            attempts.extend(
                waiting
                    .next()
                    .map(|ip| TcpStream::connect(SocketAddr::new(ip, port))),
            );
            tokio::select! {
                attempt = attempts.next() => match attempt {
                    Some(Ok(tcp)) => return tcp.set_nodelay(true).map(|()| tcp),
                    Some(Err(error)) => drop(first_error.get_or_insert(error)),
                    None => return Err(first_error.unwrap_or_else(|| io::Error::other(format!("{host} has no address")))),
                },
                () = sleep(FALLBACK_DELAY), if waiting.len() > 0 => {}
            }
        }
    }

    /// The host's addresses, or those that it had last if the look-up is slow.
    async fn resolve(&self, host: &str) -> io::Result<Vec<IpAddr>> {
        if let Ok(ip) = host.parse() {
            return Ok(vec![ip]);
        }
        let (mut pending, known) = self.start(host)?;
        let found = async {
            let found = pending
                .wait_for(Option::is_some)
                .await
                .ok()
                .and_then(|found| found.clone());
            let found = found.unwrap_or_else(|| Err("the look-up was given up".into()));
            found.map_err(|cause| io::Error::other(format!("cannot resolve {host}: {cause}")))
        };
        match known {
            Some(known) => timeout(FALLBACK_DELAY, found).await.unwrap_or(Ok(known)),
            None => found.await,
        }
    }

    /// Joins the host's look-up, or starts one.
    fn start(&self, name: &str) -> io::Result<(PendingLookup, Option<Vec<IpAddr>>)> {
        let mut hosts = self.hosts.lock();
        if hosts.len() > MAX_HOSTS {
            hosts.retain(|_, host| host.pending.is_some());
        }
        let host = hosts.entry(name.to_owned()).or_default();
        if let Some(pending) = &host.pending {
            return Ok((pending.clone(), host.known.clone()));
        }
        let (done, pending) = watch::channel(None);
        let (resolver, name) = (self.clone(), name.to_owned());
        let look_up = move || {
            let found = (resolver.look_up)(&name).map_err(|error| error.to_string());
            if let Some(host) = resolver.hosts.lock().get_mut(&name) {
                (host.pending, host.known) = (None, found.clone().ok().or(host.known.take()));
            }
            done.send_replace(Some(found));
        };
        std::thread::Builder::new()
            .name("shardwright-dns".into())
            .spawn(look_up)?;
        host.pending = Some(pending.clone());
        Ok((pending, host.known.clone()))
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use futures::FutureExt;
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
    const DEADLINE: Duration = Duration::from_secs(60);

    async fn listen() -> (TcpListener, u16) {
        let listener = TcpListener::bind((LOOPBACK, 0)).await.unwrap();
        let port = listener.local_addr().unwrap().port();
        (listener, port)
    }

    /// Finds loopback for every host. A look-up of `slow` is counted, and waits while the mutex is held.
    fn resolver() -> (Resolver, Arc<tokio::sync::Mutex<()>>, Arc<AtomicUsize>) {
        let (hold, count) = (
            Arc::<tokio::sync::Mutex<()>>::default(),
            Arc::<AtomicUsize>::default(),
        );
        let (held, counted) = (hold.clone(), count.clone());
        let resolver = Resolver::new(move |host| {
            if host == "slow" {
                counted.fetch_add(1, SeqCst);
                drop(held.blocking_lock());
            }
            Ok(vec![LOOPBACK])
        });
        (resolver, hold, count)
    }

    #[test]
    fn a_slow_look_up_is_made_once_and_holds_up_no_other_host_or_blocking_work() {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime
            .enable_all()
            .max_blocking_threads(1)
            .build()
            .unwrap();
        runtime.block_on(async {
            let ((resolver, hold, count), (_listener, port)) = (resolver(), listen().await);
            let held = hold.lock().await;
            for _ in 0..1000 {
                assert!(resolver.connect("slow", port).now_or_never().is_none());
            }
            let mut waiting = resolver.connect("slow", port).boxed();
            assert!((&mut waiting).now_or_never().is_none());
            timeout(DEADLINE, resolver.connect("quick", port))
                .await
                .unwrap()
                .unwrap();
            timeout(DEADLINE, tokio::task::spawn_blocking(|| ()))
                .await
                .unwrap()
                .unwrap();
            drop(held);
            waiting.await.unwrap();
            assert_eq!(count.load(SeqCst), 1);
        });
    }

    #[tokio::test]
    async fn a_host_is_reached_at_its_last_address_while_its_look_up_is_slow() {
        let ((resolver, hold, _), (_listener, port)) = (resolver(), listen().await);
        resolver.connect("slow", port).await.unwrap();
        let _held = hold.lock().await;
        timeout(DEADLINE, resolver.connect("slow", port))
            .await
            .unwrap()
            .unwrap();
    }

    /// Linux drops the packets that come to a listener whose queue is full.
    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn an_address_that_drops_packets_does_not_hide_the_next() {
        let (_listener, port) = listen().await;
        let dead = SocketAddr::from(([127, 0, 0, 2], port));
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(dead).unwrap();
        let _full = socket.listen(0).unwrap();
        let _queued = TcpStream::connect(dead).await.unwrap();
        assert!(
            timeout(FALLBACK_DELAY, TcpStream::connect(dead))
                .await
                .is_err()
        );

        let resolver = Resolver::new(move |_| Ok(vec![dead.ip(), LOOPBACK]));
        let tcp = timeout(DEADLINE, resolver.connect("member", port)).await;
        assert_eq!(tcp.unwrap().unwrap().peer_addr().unwrap().ip(), LOOPBACK);
    }
}
