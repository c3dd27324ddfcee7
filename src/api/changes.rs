//! Proposes changes and commits, or previews them.

use std::sync::Arc;

use super::audit::Requester;
use super::{Api, views};
use crate::clock::unix_ms;
use crate::model::change::{Change, Commit};
use crate::model::history::Actor;
use crate::model::{ClusterVersion, Error, ErrorKind, Scope};
use crate::plan;
use crate::state::{Command, Proposal, Reply};
use crate::wire::v1 as pb;

/// The most moves that a dry run lists.
const MOVES: usize = 10_000;
/// The most changes that a dry run of a manifest lists.
const CHANGES: usize = 1_000;

impl Api {
    pub(super) async fn change(
        &self,
        options: pb::ChangeOptions,
        mut change: Change,
        scope: Option<Arc<Scope>>,
        mut by: Requester,
    ) -> Result<pb::Changed, Error> {
        // A leader that has just lost its quorum would append the change to its log, and the outcome would be unknown.
        // A quorum check first turns nearly all of those cases into a definite error.
        self.barrier().await?;
        if self.applied().0.version() < ClusterVersion::V2 {
            drop_implied_settings(&mut change);
            // An entry names its actor only from version 2.
            by.actor = None;
        }
        if options.dry_run {
            return self.preview(change, scope).await;
        }
        let unmet = plan::warnings(&self.applied().0, &change);
        let attempt = change.attempt();
        let command = Command::Change(Box::new(change));
        let reply = self
            .propose(options.request_id, command, scope, by.actor.clone())
            .await;
        if let Err(error) = &reply {
            self.auditor.failed(by, attempt, error).await;
        }
        match reply? {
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
        expected: Option<u64>,
        scope: Option<Arc<Scope>>,
    ) -> Result<pb::Committed, Error> {
        let id = request.request_id;
        let command = Command::Commit(Box::new(Commit {
            expected,
            ..request.try_into()?
        }));
        match self.propose(id, command, scope, None).await? {
            Reply::Committed { version } => Ok(pb::Committed { version }),
            _ => Err(id_reused()),
        }
    }

    async fn propose(
        &self,
        request: Option<pb::RequestId>,
        command: Command,
        scope: Option<Arc<Scope>>,
        actor: Option<Actor>,
    ) -> Result<Reply, Error> {
        let proposal = Proposal {
            at_ms: unix_ms(),
            request: request.map(Into::into),
            command,
            actor: actor.map(Box::new),
            scope: scope.as_deref().cloned().map(Box::new),
        };
        self.consensus.propose(proposal).await?.1
    }

    async fn preview(
        &self,
        change: Change,
        scope: Option<Arc<Scope>>,
    ) -> Result<pb::Changed, Error> {
        let api = self.clone();
        let preview = move || {
            let (before, _) = api.applied();
            if let Some(scope) = scope {
                before.authorize(&scope, &change)?;
            }
            let (now, mut after) = (unix_ms(), before.clone());
            let unmet = plan::warnings(&before, &change);
            let is_manifest = matches!(change, Change::Apply { .. });
            let warnings = after.change(now, change)?;
            let (mut changes, mut changes_omitted) = (Vec::new(), None);
            if is_manifest {
                let mut all = before.changes_by_manifest(&after);
                changes.extend(
                    all.by_ref()
                        .take(CHANGES)
                        .map(|change| change.attempt().command),
                );
                changes_omitted = Some(all.count() as u64);
            }
            let plan::DryRun { moves, undone } = plan::dry_run(&before, &after, now);
            Ok(pb::Changed {
                dry_run: true,
                warnings: [warnings, unmet, undone].concat(),
                moves_omitted: moves.len().saturating_sub(MOVES) as u64,
                moves: moves.iter().take(MOVES).map(views::planned_move).collect(),
                changes,
                changes_omitted,
            })
        };
        self.dry_runs.run(preview).await?
    }
}

/// Release 1 could not read an entry that names them.
fn drop_implied_settings(change: &mut Change) {
    let settings = match change {
        Change::Configure { settings } => settings,
        Change::Apply { manifest } => &mut manifest.settings,
        _ => return,
    };
    settings.retain(|setting| !setting.is_implied_by_version_1());
}

fn id_reused() -> Error {
    Error::new(
        ErrorKind::Invalid,
        "this request id was used for another kind of call: raise its sequence",
    )
}
