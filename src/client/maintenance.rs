//! Removing members, raising the cluster version, and backing the cluster up.

use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::attempts::Mode;
use super::handle::Client;
use super::rpc::rpc;
use crate::model::view::Upgraded;
use crate::model::{Error, ErrorKind};
use crate::wire::FromWire;
use crate::wire::v1 as pb;

impl Client {
    /// Takes a member out of the cluster for good. It is refused if a majority of the other voters
    /// does not answer.
    pub async fn remove_member(&self, id: &str) -> Result<(), Error> {
        let mut attempts = self.write_attempts()?;
        let was_member = self.members().await?.iter().any(|member| member.id == id);
        let rpc = rpc!(cluster, Cluster / RemoveMember, remove_member);
        let request = pb::RemoveMemberRequest { id: id.into() };
        match self.call(rpc, request, &mut attempts).await {
            // An earlier attempt removed it, and the response was lost.
            Err(error) if was_member && error.kind() == ErrorKind::NotFound => Ok(()),
            response => response.map(drop),
        }
    }

    /// Raises the cluster version to the highest that every member supports. After that, no member
    /// can go back to an older release. It is refused unless every member answers, and while some
    /// run an older build than others.
    ///
    /// On a [dry-run client](Self::dry_run), it only says what would happen.
    pub async fn upgrade_cluster(&self) -> Result<Upgraded, Error> {
        let rpc = rpc!(cluster, Cluster / Upgrade, upgrade);
        let request = pb::UpgradeRequest {
            dry_run: self.dry_run,
        };
        let mut attempts = self.change_attempts();
        Upgraded::from_wire(self.call(rpc, request, &mut attempts).await?)
    }

    /// Writes a backup of all that was committed before the call, for `shardwright restore`, and
    /// returns its size. The client's timeout bounds each pause, and not the whole transfer.
    ///
    /// After an error, discard what was written.
    pub async fn backup(&self, to: &mut (impl AsyncWrite + Unpin)) -> Result<u64, Error> {
        let unwritable = |cause: std::io::Error| {
            let message = format!("cannot write the backup: {cause}");
            Error::new(ErrorKind::Internal, message)
        };
        let rpc = rpc!(cluster, Cluster / Backup, backup);
        let mut attempts = self.attempts(Mode::Read);
        let mut responses = self.open(rpc, pb::BackupRequest {}, &mut attempts).await?;
        let broke = |error: Error| {
            Error::unavailable(format!("the backup broke off ({error}): take it again"))
        };
        let mut bytes = 0;
        while let Some(chunk) = responses.next(self.timeout()).await.map_err(broke)? {
            to.write_all(&chunk.data).await.map_err(unwritable)?;
            bytes += chunk.data.len() as u64;
        }
        to.flush().await.map_err(unwritable)?;
        Ok(bytes)
    }
}
