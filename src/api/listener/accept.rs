//! Accepts connections, and ends them all at shutdown.

use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Services;
use super::admission::AdmissionLayer;
use super::connection::Connection;
use crate::api::security::CredentialStore;

const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

/// A port being served. Dropping it closes every connection at once.
pub(crate) struct Listener {
    /// Accepts connections, and reloads certificates and tokens.
    loops: JoinHandle<()>,
    tasks: TaskTracker,
    closing: CancellationToken,
    abort: CancellationToken,
}

impl Listener {
    pub(crate) fn start(
        socket: TcpListener,
        services: Services,
        credentials: CredentialStore,
    ) -> Self {
        let (tasks, abort) = (TaskTracker::new(), CancellationToken::new());
        let closing = abort.child_token();
        let admission = Arc::new(AdmissionLayer::new(services, credentials.clone()));
        let reloading = credentials.watch_files(closing.clone());
        let accepting = accept(
            socket,
            admission,
            tasks.clone(),
            closing.clone(),
            abort.clone(),
        );
        let loops = tasks.spawn(async { _ = tokio::join!(reloading, accepting) });
        tasks.close();
        Self {
            loops,
            tasks,
            closing,
            abort,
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

    /// Frees the port, gives calls in flight `grace` to finish, and aborts the rest. When it returns, every connection
    /// is closed and every service has been dropped.
    pub(crate) async fn shutdown(&self, grace: Duration) {
        self.closing.cancel();
        let _ = tokio::time::timeout(grace, self.tasks.wait()).await;
        self.abort.cancel();
        self.tasks.wait().await;
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.abort.cancel();
    }
}

async fn accept(
    socket: TcpListener,
    admission: Arc<AdmissionLayer>,
    tasks: TaskTracker,
    closing: CancellationToken,
    abort: CancellationToken,
) {
    let mut failing = false;
    while let Some(accepted) = closing.run_until_cancelled(socket.accept()).await {
        let was_failing = std::mem::replace(&mut failing, accepted.is_err());
        match accepted {
            Ok((tcp, _)) => {
                let abort = abort.child_token();
                let connection = Connection {
                    admission: admission.clone(),
                    tasks: tasks.clone(),
                    pending_id: admission.pending.insert(abort.clone()),
                    closing: closing.child_token(),
                    abort,
                };
                tasks.spawn(connection.run(tcp));
                // Thousands of handshakes at once would keep Raft's heartbeats waiting. The rest wait in the backlog.
                tokio::task::yield_now().await;
            }
            // Most likely the process is out of file descriptors.
            Err(error) => {
                if !was_failing {
                    tracing::warn!("cannot accept a connection: {error}");
                }
                admission.pending.evict_oldest();
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }
}
