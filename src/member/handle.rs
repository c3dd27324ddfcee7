//! Starts a member's components, and stops them in order.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::address::{advertised, bind};
use super::leadership::LeadershipChanges;
use super::options::MemberOptions;
use crate::api::etcd::Keyspace;
use crate::api::listener::{Listener, Services};
use crate::api::security::CredentialStore;
use crate::api::{Api, Monitor};

use crate::client::{Client, DialOptions, LocalServices, Store};
use crate::consensus::{self, Consensus, Transport};
use crate::leader::Leader;
use crate::model::{Error, ErrorKind};

/// How long calls in flight get to send their responses at shutdown.
const GRACE: Duration = Duration::from_secs(1);

/// One coordinator, running in the host's tokio runtime.
///
/// It never exits the process, takes signals or installs a logger, and several can run in one
/// process. Dropping it starts its shutdown; [`Member::shutdown`] also waits for that. Its [`Client`], [`Store`] and
/// watches do not keep it running, and fail from then on, even if another member starts on the same data.
///
/// ```
/// use shardwright::member::{Member, MemberOptions};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let dir = tempfile::tempdir()?;
/// let member = Member::start(MemberOptions::new("m1", dir.path())).await?;
/// member.client().create_collection("books", 8).await?;
/// assert_eq!(member.client().collection("books").await?.channels, 8);
/// member.shutdown().await;
/// # Ok(()) }
/// ```
pub struct Member {
    pub(super) consensus: Consensus,
    client: Client,
    local_addr: Option<SocketAddr>,
    address: Option<String>,
    stop: CancellationToken,
    stopped: CancellationToken,
    _stop_on_drop: DropGuard,
}

impl Member {
    /// Binds the port, opens the data directory and starts the member. It waits for no other
    /// member: see [`Member::ready`].
    pub async fn start(options: MemberOptions) -> Result<Self, Error> {
        options.bootstrap()?;
        if options.data_dir.as_os_str().is_empty() {
            return Err(Error::invalid(
                "the path of the data directory is empty; name a directory for this member alone",
            ));
        }
        let credentials = CredentialStore::new(&options.security)?;
        // The port comes first, so that a member that cannot have it leaves no directory behind.
        let socket = match &options.listen {
            Some(address) => Some(bind(address, &credentials).await?),
            None => None,
        };
        let transport = Arc::new(credentials.dialer());
        Self::assemble(options, socket, credentials, transport).await
    }

    pub(super) async fn assemble(
        options: MemberOptions,
        socket: Option<TcpListener>,
        credentials: CredentialStore,
        transport: Arc<dyn Transport>,
    ) -> Result<Self, Error> {
        let bootstrap = options.bootstrap()?;
        if bootstrap != consensus::Bootstrap::Alone {
            credentials.check_peer_credential()?;
        }
        let local_addr = socket.as_ref().map(TcpListener::local_addr).transpose();
        let local_addr =
            local_addr.map_err(|cause| Error::new(ErrorKind::Internal, cause.to_string()))?;
        let address = local_addr
            .map(|bound| advertised(&options, bound))
            .transpose()?;
        let raft = consensus::Options {
            bootstrap,
            zone: options.zone.clone(),
            timing: options.timing,
            snapshots: options.snapshots,
            history: options.history,
            transport,
            ..consensus::Options::new(&options.id, address.clone().unwrap_or_default())
        };
        let consensus = Consensus::start(raft, &options.data_dir).await?;
        let leader = Leader::start(consensus.clone());
        let leader_loop = leader.clone();
        consensus.watch_leader_loop(move || leader_loop.progress());

        let (stop, stopped) = (CancellationToken::new(), CancellationToken::new());
        let api = Api::new(consensus.clone(), leader.clone(), stop.clone());
        let keyspace = Keyspace::new(api.clone(), credentials.acceptor().is_some());
        tokio::spawn(consensus.supervised("watch and lease loop", &stop, keyspace.clone().run()));
        let dial_options = address.clone().map(|address| DialOptions {
            dialer: credentials.dialer(),
            endpoints: vec![address],
            discover: true,
            cluster_id: None,
        });
        let listener = socket.map(|socket| {
            let services = Services::default().add_service(consensus.peer_service());
            let services = keyspace.mount(api.mount(services));
            let monitor = Monitor::new(api.clone(), keyspace.clone(), credentials.clone());
            Listener::start(socket, monitor.mount(services), credentials)
        });
        let client = Client::local(LocalServices {
            placement: Arc::new(api.clone()),
            cluster: Arc::new(api),
            store: Arc::new(keyspace),
            dial_options,
            stopped: stop.clone(),
        });
        let shutdown = run_until_stopped(consensus.clone(), leader, listener, stop.clone());
        let guard = stopped.clone().drop_guard();
        tokio::spawn(shutdown.map(|()| drop(guard)));
        Ok(Self {
            consensus,
            client,
            local_addr,
            address,
            _stop_on_drop: stop.clone().drop_guard(),
            stop,
            stopped,
        })
    }

    /// This member's id.
    pub fn id(&self) -> &str {
        self.consensus.id()
    }

    /// Where others reach it, as `host:port`. `None` if it has no port.
    pub fn address(&self) -> Option<&str> {
        self.address.as_deref()
    }

    /// The socket that it listens on.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.local_addr
    }

    /// The whole placement API. Its calls skip gRPC, need no credentials, and work on a follower.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// The key-value store. Its calls, too, skip gRPC and work on a follower.
    pub fn store(&self) -> Store {
        self.client.store()
    }

    /// Waits until this member votes, can reach a leader and has caught up. It fails only if the member fails or is
    /// shut down first.
    pub async fn ready(&self) -> Result<(), Error> {
        let ready = async {
            while self.consensus.readiness().is_err()
                || self.consensus.read_barrier().await.is_err()
            {
                tokio::time::sleep(self.consensus.timing().heartbeat_interval / 4).await;
            }
        };
        tokio::select! {
            biased;
            error = self.failed() => Err(error),
            () = self.stop.cancelled() => Err(crate::api::shutting_down()),
            () = ready => Ok(()),
        }
    }

    /// Who leads now, and each change from now on.
    pub fn leadership(&self) -> LeadershipChanges {
        LeadershipChanges::new(self.consensus.leadership(), self.stop.clone())
    }

    /// Resolves if the member cannot continue: its disk or one of its tasks failed, or the cluster removed or refused
    /// it. The error says what to do. Shut it down next. An ordinary shutdown does not resolve it.
    pub async fn failed(&self) -> Error {
        self.consensus.failed().await
    }

    /// Transfers leadership, ends open streams with an error, and frees the port, the data directory and the threads.
    /// It continues if the future is dropped, and may be called again.
    pub async fn shutdown(&self) {
        self.stop.cancel();
        self.stopped.cancelled().await;
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member")
            .field("id", &self.id())
            .field("address", &self.address)
            .finish_non_exhaustive()
    }
}

/// Waits for `stop`, and then shuts the components down.
async fn run_until_stopped(
    consensus: Consensus,
    leader: Leader,
    mut listener: Option<Listener>,
    stop: CancellationToken,
) {
    if let Some(listener) = &mut listener {
        let listening = consensus.supervised("listener", &stop, listener.ended());
        stop.run_until_cancelled(listening).await;
    }
    stop.cancelled().await;
    leader.shutdown().await;
    // Consensus stops before the listener, because the leader transfer needs the port.
    consensus.shutdown().await;
    if let Some(listener) = &listener {
        listener.shutdown(GRACE).await;
    }
}
