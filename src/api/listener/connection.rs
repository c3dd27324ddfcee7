//! One connection, from its handshake to its end.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::BoxError;

use super::gate::{Caller, Gate, Transport};
use crate::api::security::Guard;
use crate::model::limits;

const TLS_HANDSHAKE_RECORD: u8 = 0x16;
const UNPROVEN_FOR: Duration = Duration::from_secs(limits::UNPROVEN_SECONDS);
/// How long a connection that never proved itself gets to finish what it is doing.
const FAREWELL: Duration = Duration::from_secs(1);
const PING_AFTER: Duration = Duration::from_secs(20);
const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// Keeps a snapshot flowing over a link with a long delay.
const STREAM_WINDOW_BYTES: u32 = 4 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 64 << 20;
/// A follower relays all of its nodes' streams over one connection. The gate bounds clients.
const STREAMS_PER_CONNECTION: u32 = 2 * limits::NODES as u32;
/// hyper's default of 20 would close the connection of a busy client whose calls time out together.
const RESETS_PER_CONNECTION: usize = 4096;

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
            let role = Guard::role_of_certificate(tls.get_ref().1);
            self.serve(tls, Transport::Tls(role)).await
        })
        .await
    }

    async fn serve<S>(&self, stream: S, transport: Transport) -> Result<(), BoxError>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let caller = Arc::new(Caller::new(self.gate.clone(), transport, self.ticket));
        let service = service_fn(move |request| caller.clone().serve(request));
        let builder = builder(Tracked(self.tasks.clone()));
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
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
        connection.as_mut().graceful_shutdown();
        timeout(patience, connection).await?
    }
}

fn builder(executor: Tracked) -> Builder<Tracked> {
    let mut builder = Builder::new(executor);
    builder
        .http1()
        .timer(TokioTimer::new())
        .max_buf_size(limits::HEADER_BYTES);
    builder
        .http2()
        .timer(TokioTimer::new())
        .auto_date_header(false)
        .keep_alive_interval(PING_AFTER)
        .keep_alive_timeout(PING_TIMEOUT)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .max_pending_accept_reset_streams(RESETS_PER_CONNECTION)
        .max_header_list_size(limits::HEADER_BYTES as u32);
    builder
}

/// Spawns each request's task where shutdown can wait for it.
#[derive(Clone)]
struct Tracked(TaskTracker);

impl<F> hyper::rt::Executor<F> for Tracked
where
    F: Future<Output = ()> + Send + 'static,
{
    fn execute(&self, task: F) {
        self.0.spawn(task);
    }
}
