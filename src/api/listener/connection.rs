//! One connection, from its handshake to its end.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::BoxError;

use super::admission::{AdmissionLayer, Caller};
use super::authenticate::Transport;
use super::{http1, http2};
use crate::api::security::CredentialStore;
use crate::model::limits;

const TLS_HANDSHAKE_RECORD: u8 = 0x16;
const PENDING_TIMEOUT: Duration = Duration::from_secs(limits::PENDING_CONNECTION_SECONDS);
/// How long a connection that timed out without an accepted call gets to finish its requests.
const CLOSE_GRACE: Duration = Duration::from_secs(1);
/// HTTP/1.1 has no pings, so only TCP can tell that the caller of an idle watch is gone.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(60);

pub(super) struct Connection {
    pub admission: Arc<AdmissionLayer>,
    pub tasks: TaskTracker,
    /// The connection's id among the pending connections.
    pub pending_id: u64,
    /// Cancelled to make it take no more calls.
    pub closing: CancellationToken,
    /// Cancelled to close it at once.
    pub abort: CancellationToken,
}

impl Connection {
    pub(super) async fn run(self, tcp: TcpStream) {
        let from = tcp.peer_addr().ok();
        if let Some(Err(error)) = self.abort.run_until_cancelled(self.open(tcp)).await {
            tracing::debug!(?from, "a connection failed: {error}");
        }
        self.admission.pending.remove(self.pending_id);
    }

    async fn open(&self, tcp: TcpStream) -> Result<(), BoxError> {
        tcp.set_nodelay(true)?;
        SockRef::from(&tcp).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_AFTER))?;
        let Some(acceptor) = self.admission.credentials.acceptor() else {
            return self.serve(tcp, Transport::Plain).await;
        };
        let mut first = [0];
        timeout(PENDING_TIMEOUT, tcp.peek(&mut first)).await??;
        if first != [TLS_HANDSHAKE_RECORD] {
            return self.serve(tcp, Transport::PlainOnTlsPort).await;
        }
        // Boxed, so that connections without TLS do not pay for its buffers.
        Box::pin(async {
            let tls = timeout(PENDING_TIMEOUT, acceptor.accept(tcp)).await??;
            let credential = CredentialStore::of_certificate(tls.get_ref().1);
            self.serve(tls, Transport::Tls(credential)).await
        })
        .await
    }

    async fn serve<S>(&self, stream: S, transport: Transport) -> Result<(), BoxError>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let caller = Arc::new(Caller::new(
            self.admission.clone(),
            transport,
            self.pending_id,
        ));
        let closing = CancellationToken::new();
        let mut connection = pin!(self.serve_http(stream, caller, &closing));
        let pending_timeout = async {
            sleep(PENDING_TIMEOUT).await;
            if !self.admission.pending.remove(self.pending_id) {
                std::future::pending::<()>().await;
            }
        };
        let grace = tokio::select! {
            biased;
            result = connection.as_mut() => return result,
            () = self.closing.cancelled() => Duration::MAX,
            () = pending_timeout => CLOSE_GRACE,
        };
        closing.cancel();
        timeout(grace, connection).await?
    }

    /// Serves HTTP/1.1 or HTTP/2, depending on the first bytes. After `closing`, it takes no new calls.
    async fn serve_http<S>(
        &self,
        stream: S,
        caller: Arc<Caller>,
        closing: &CancellationToken,
    ) -> Result<(), BoxError>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let mut stream = BufReader::with_capacity(http2::PREFACE.len(), stream);
        let Some(first) = closing.run_until_cancelled(stream.fill_buf()).await else {
            return Ok(());
        };
        if http2::PREFACE.starts_with(first?) {
            return Box::pin(http2::serve(stream, caller, &self.tasks, closing)).await;
        }
        Box::pin(http1::serve(stream, caller, closing)).await
    }
}
