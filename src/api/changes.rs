//! Proposes changes and commits, or previews them.

use super::handle::aside;
use super::{Api, now_ms, shutting_down, views};
use crate::model::change::Change;
use crate::model::{Error, ErrorKind};
use crate::plan;
use crate::state::{Command, Proposal, Reply};
use crate::wire::v1 as pb;

/// The most moves that a dry run lists.
const MOVES: usize = 10_000;

impl Api {
    pub(super) async fn change(
        &self,
        options: pb::ChangeOptions,
        change: Change,
    ) -> Result<pb::Changed, Error> {
        // A leader that has just lost its quorum would take the change into its log, where its fate
        // is unknown. Asking the quorum first turns nearly all of those into a plain refusal.
        self.barrier().await?;
        if options.dry_run {
            return self.preview(change).await;
        }
        let unmet = plan::warnings(&self.applied().0, &change);
        match self
            .propose(options.request_id, Command::Change(Box::new(change)))
            .await?
        {
            Reply::Changed { warnings } => Ok(pb::Changed {
                warnings: [warnings, unmet].concat(),
                ..Default::default()
            }),
            _ => Err(id_reused()),
        }
    }

    pub(super) async fn commit_version(
        &self,
        request: pb::CommitRequest,
    ) -> Result<pb::Committed, Error> {
        match self
            .propose(
                request.request_id,
                Command::Commit(Box::new(request.try_into()?)),
            )
            .await?
        {
            Reply::Committed { version } => Ok(pb::Committed { version }),
            _ => Err(id_reused()),
        }
    }

    async fn propose(
        &self,
        request: Option<pb::RequestId>,
        command: Command,
    ) -> Result<Reply, Error> {
        let proposal = Proposal {
            at_ms: now_ms(),
            request: request.map(Into::into),
            command,
        };
        self.consensus.propose(proposal).await?.1
    }

    async fn preview(&self, change: Change) -> Result<pb::Changed, Error> {
        let turn = self
            .dry_runs
            .clone()
            .acquire_owned()
            .await
            .map_err(|_| shutting_down())?;
        let (before, _) = self.applied();
        aside(move || {
            let (_turn, now, mut after) = (turn, now_ms(), before.clone());
            let unmet = plan::warnings(&before, &change);
            let warnings = after.change(now, change)?;
            let plan::DryRun { moves, undone } = plan::dry_run(&before, &after, now);
            Ok(pb::Changed {
                dry_run: true,
                warnings: [warnings, unmet, undone].concat(),
                moves_omitted: moves.len().saturating_sub(MOVES) as u64,
                moves: moves.iter().take(MOVES).map(views::planned_move).collect(),
            })
        })
        .await
    }
}

fn id_reused() -> Error {
    Error::new(
        ErrorKind::Invalid,
        "this request id was used for another kind of call: raise its sequence",
    )
}
