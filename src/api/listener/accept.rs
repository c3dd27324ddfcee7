//! Accepts connections, and ends them all at shutdown.

use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Services;
use super::connection::Connection;
use super::gate::Gate;
use crate::api::security::CredentialStore;

const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

/// A port being served. Dropping it cuts every connection without waiting.
pub(crate) struct Listener {
    /// Accepts connections, and follows the files of certificates and tokens.
    loops: JoinHandle<()>,
    tasks: TaskTracker,
    closing: CancellationToken,
    cut: CancellationToken,
}

impl Listener {
    pub(crate) fn start(socket: TcpListener, services: Services, guard: CredentialStore) -> Self {
        let (tasks, cut) = (TaskTracker::new(), CancellationToken::new());
        let closing = cut.child_token();
        let gate = Arc::new(Gate::new(services, guard.clone()));
        let following = guard.follow_files(closing.clone());
        let accepting = accept(socket, gate, tasks.clone(), closing.clone(), cut.clone());
        let loops = tasks.spawn(async { _ = tokio::join!(following, accepting) });
        tasks.close();
        Self {
            loops,
            tasks,
            closing,
            cut,
        }
    }

    /// Resolves when it no longer accepts connections, and passes on a panic that caused that.
    pub(crate) async fn ended(&mut self) {
        if let Err(Ok(panic)) = (&mut self.loops)
            .await
            .map_err(|error| error.try_into_panic())
        {
            std::panic::resume_unwind(panic);
        }
    }

    /// Frees the port, gives calls in flight `grace` to finish, and cuts the rest. When it
    /// returns, every connection is closed and every service has been dropped.
    pub(crate) async fn shutdown(&self, grace: Duration) {
        self.closing.cancel();
        let _ = tokio::time::timeout(grace, self.tasks.wait()).await;
        self.cut.cancel();
        self.tasks.wait().await;
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.cut.cancel();
    }
}

async fn accept(
    socket: TcpListener,
    gate: Arc<Gate>,
    tasks: TaskTracker,
    closing: CancellationToken,
    cut: CancellationToken,
) {
    let mut failing = false;
    while let Some(accepted) = closing.run_until_cancelled(socket.accept()).await {
        let was_failing = std::mem::replace(&mut failing, accepted.is_err());
        match accepted {
            Ok((tcp, _)) => {
                let cut = cut.child_token();
                let connection = Connection {
                    gate: gate.clone(),
                    tasks: tasks.clone(),
                    ticket: gate.lobby.enter(cut.clone()),
                    closing: closing.child_token(),
                    cut,
                };
                tasks.spawn(connection.run(tcp));
            }
            // Most likely the process is out of file descriptors.
            Err(error) => {
                if !was_failing {
                    tracing::warn!("cannot accept a connection: {error}");
                }
                gate.lobby.evict_oldest();
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }
}
