//! `ReportUsage`: a report of load from a process other than the node's own.

use tonic::Request;

use super::Api;
use super::security::scope_of;
use crate::model::protocol::Usage;
use crate::model::{ClusterVersion, Error, ErrorKind, KeyHistogram, Token};
use crate::state::Placement;
use crate::state::placement::{Item, NodeId};
use crate::wire::{FromWire, v1 as pb};

const REPORT_USAGE: &str = "/shardwright.v1.Placement/ReportUsage";

impl Api {
    pub(super) async fn usage_reported(
        &self,
        request: Request<pb::ReportUsageRequest>,
    ) -> Result<pb::UsageReported, Error> {
        // Checked here, since the leader sees only this member's credential.
        if let Some(scope) = scope_of(&request) {
            let name = request.get_ref().collection.parse()?;
            let (placement, _) = self.current().await?;
            placement.collection_named(&name)?;
            placement.authorize_collection(&scope, &name)?;
        }
        let forwarded = self.forward(REPORT_USAGE, request.metadata(), request.get_ref());
        if let Some(response) = forwarded.await? {
            return Ok(response);
        }
        // No quorum check: a deposed leader's figures are never used, and this one has sent the token itself.
        let checked = check(&self.applied().0, request.into_inner());
        let (node, usage) = checked.clone().ok().unzip();
        let usage = usage.unwrap_or(Usage {
            refused: 1,
            ..Usage::default()
        });
        self.leader.report_usage(node, usage).await?;
        checked.map(|_| pb::UsageReported {})
    }
}

fn check(placement: &Placement, request: pb::ReportUsageRequest) -> Result<(NodeId, Usage), Error> {
    if placement.version() < ClusterVersion::V2 {
        return Err(Error::needs_version(
            ClusterVersion::V2,
            placement.version(),
        ));
    }
    let (name, channel) = (request.collection.parse()?, request.channel);
    let keys = request.keys.map(KeyHistogram::from_wire).transpose()?;
    let has_uses = keys.is_none() || !request.uses.is_empty();
    let uses = has_uses.then(|| Usage::parse(request.uses)).transpose()?;
    placement.check_token(&name, channel, Token(request.token))?;
    let slot = placement
        .collection_named(&name)?
        .slots
        .get(&Item::Owner { channel });
    let owner = slot.and_then(|slot| slot.assignments.iter().find(|a| a.grant.is_some()));
    let owner =
        owner.ok_or_else(|| Error::new(ErrorKind::StaleToken, "the channel has no owner"))?;
    let usage = Usage {
        reports: Vec::from_iter(uses.map(|uses| (owner.id, uses))),
        histograms: Vec::from_iter(keys.map(|keys| (owner.id, keys))),
        refused: 0,
    };
    Ok((owner.node, usage))
}
