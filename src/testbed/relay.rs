//! Forwards one connection through a proxy, as the rules allow.

use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use super::rules::{Flow, Rules, match_rules};

const CHUNK_BYTES: usize = 32 * 1024;
/// Past this the proxy stops reading, and the sender's TCP window fills as on a real link.
const CHUNKS_IN_FLIGHT: usize = 512;

pub(super) async fn run(
    mut caller: TcpStream,
    caller_name: &str,
    target: SocketAddr,
    server_name: &str,
    rules: watch::Receiver<Rules>,
) -> io::Result<()> {
    let direction = |from, to| Direction {
        from,
        to,
        rules: rules.clone(),
    };
    let (outbound, mut inbound) = (
        direction(caller_name, server_name),
        direction(server_name, caller_name),
    );
    let Ok(mut server) = TcpStream::connect(target).await else {
        // The rules also apply to the refusal of a connection.
        return inbound.wait_for_delivery(Instant::now()).await;
    };
    caller.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from_caller, to_caller) = caller.split();
    let (from_server, to_server) = server.split();
    tokio::try_join!(
        outbound.forward(from_caller, to_server),
        inbound.forward(from_server, to_caller)
    )?;
    Ok(())
}

/// One direction of a connection.
struct Direction<'a> {
    from: &'a str,
    to: &'a str,
    rules: watch::Receiver<Rules>,
}

impl Direction<'_> {
    async fn forward(
        mut self,
        mut input: ReadHalf<'_>,
        mut output: WriteHalf<'_>,
    ) -> io::Result<()> {
        let (queue, mut queued) = mpsc::channel(CHUNKS_IN_FLIGHT);
        let read = async move {
            let mut buffer = vec![0; CHUNK_BYTES];
            // A reset ends the input like a close, and so obeys the rules too.
            while let Ok(count @ 1..) = input.read(&mut buffer).await {
                let _ = queue.send((Instant::now(), buffer[..count].to_vec())).await;
            }
            Ok(())
        };
        let write = async {
            while let Some((sent, chunk)) = queued.recv().await {
                self.wait_for_delivery(sent).await?;
                // The other direction sees the same failure, and passes it on when the rules allow.
                let _ = output.write_all(&chunk).await;
            }
            self.wait_for_delivery(Instant::now()).await?;
            let _ = output.shutdown().await;
            Ok(())
        };
        tokio::try_join!(read, write).map(|_| ())
    }

    /// Waits until what was sent at `sent` may arrive. Fails if it was lost, once the loss is over.
    async fn wait_for_delivery(&mut self, sent: Instant) -> io::Result<()> {
        let mut lost = false;
        loop {
            let flow = match_rules(&self.rules.borrow_and_update(), self.from, self.to);
            match flow {
                Some(Flow::Drop) => lost = true,
                Some(Flow::Hold) => {}
                _ if lost => return Err(io::ErrorKind::ConnectionReset.into()),
                Some(Flow::Delay(delay)) => {
                    sleep_until(sent + delay).await;
                    return Ok(());
                }
                None => return Ok(()),
            }
            self.rules.changed().await.map_err(io::Error::other)?;
        }
    }
}
