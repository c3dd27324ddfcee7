//! One connection, from its handshake to its end.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::body::Body;
use tower::BoxError;

use super::authenticate::Transport;
use super::gate::{Caller, Gate};
use super::http2;
use crate::api::security::CredentialStore;
use crate::model::limits;

const TLS_HANDSHAKE_RECORD: u8 = 0x16;
const UNPROVEN_FOR: Duration = Duration::from_secs(limits::PENDING_CONNECTION_SECONDS);
/// How long a connection that never proved itself gets to finish what it is doing.
const FAREWELL: Duration = Duration::from_secs(1);

pub(super) struct Connection {
    pub gate: Arc<Gate>,
    pub tasks: TaskTracker,
    /// The connection's place in the lobby.
    pub ticket: u64,
    /// Asks it to take no more calls.
    pub closing: CancellationToken,
    /// Ends it at once.
    pub cut: CancellationToken,
}

impl Connection {
    pub(super) async fn run(self, tcp: TcpStream) {
        let from = tcp.peer_addr().ok();
        if let Some(Err(error)) = self.cut.run_until_cancelled(self.open(tcp)).await {
            tracing::debug!(?from, "a connection failed: {error}");
        }
        self.gate.lobby.leave(self.ticket);
    }

    async fn open(&self, tcp: TcpStream) -> Result<(), BoxError> {
        tcp.set_nodelay(true)?;
        let Some(acceptor) = self.gate.guard.acceptor() else {
            return self.serve(tcp, Transport::Plain).await;
        };
        let mut first = [0];
        timeout(UNPROVEN_FOR, tcp.peek(&mut first)).await??;
        if first != [TLS_HANDSHAKE_RECORD] {
            return self.serve(tcp, Transport::Mistaken).await;
        }
        // Boxed, so that connections without TLS do not pay for its buffers.
        Box::pin(async {
            let tls = timeout(UNPROVEN_FOR, acceptor.accept(tcp)).await??;
            let role = CredentialStore::role_of_certificate(tls.get_ref().1);
            self.serve(tls, Transport::Tls(role)).await
        })
        .await
    }

    async fn serve<S>(&self, stream: S, transport: Transport) -> Result<(), BoxError>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let caller = Arc::new(Caller::new(self.gate.clone(), transport, self.ticket));
        let closing = CancellationToken::new();
        let mut connection = pin!(self.serve_http(stream, caller, &closing));
        let unproven = async {
            sleep(UNPROVEN_FOR).await;
            if !self.gate.lobby.leave(self.ticket) {
                std::future::pending::<()>().await;
            }
        };
        let patience = tokio::select! {
            biased;
            result = connection.as_mut() => return result,
            () = self.closing.cancelled() => Duration::MAX,
            () = unproven => FAREWELL,
        };
        closing.cancel();
        timeout(patience, connection).await?
    }

    /// Serves the version of HTTP that the caller begins with. After `closing`, it takes no new calls.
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
        let service = service_fn(move |request: http::Request<Incoming>| {
            let caller = caller.clone();
            async move { Ok::<_, Infallible>(caller.serve(request.map(Body::new)).await.0) }
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .max_buf_size(limits::HEADER_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        let mut connection = Box::pin(connection);
        if let Some(result) = closing.run_until_cancelled(connection.as_mut()).await {
            return Ok(result?);
        }
        connection.as_mut().graceful_shutdown();
        Ok(connection.await?)
    }
}
