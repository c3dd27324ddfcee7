//! Converts the history's events between their public type and protobuf.

use super::{FromWire, v1 as pb};
use crate::model::view::{ActorSource, CauseKind, HistoryCause, HistoryEvent, HistoryKind};
use crate::model::{Error, Token};

/// The metadata in which a caller says who it is. Only a cluster that does not authenticate reads it.
pub(crate) const ACTOR_METADATA: &str = "shardwright-actor-bin";

impl FromWire for HistoryEvent {
    type Wire = pb::HistoryEvent;

    #[rustfmt::skip]
    fn from_wire(wire: pb::HistoryEvent) -> Result<Self, Error> {
        let pb::HistoryEvent {
            index, seq, at_ms, kind, service, collection, channel, assignment, segment, replica, node, from, to, token,
            message, cause,
        } = wire;
        let cause = cause.unwrap_or_default();
        let cause = HistoryCause {
            kind: CauseKind::from_word(&cause.kind),
            actor: cause.actor,
            actor_source: cause.actor_source.as_deref().map(ActorSource::from_word),
            node: cause.node,
            index: cause.index,
            at_ms: cause.at_ms,
            message: cause.message,
        };
        let (kind, token) = (HistoryKind::from_word(&kind), token.map(Token));
        Ok(Self {
            index, seq, at_ms, kind, service, collection, channel, assignment, segment, replica, node, from, to, token,
            message, cause,
        })
    }
}

#[cfg(feature = "server")]
#[rustfmt::skip]
pub(crate) fn history_event(event: HistoryEvent) -> pb::HistoryEvent {
    let HistoryEvent {
        index, seq, at_ms, kind, service, collection, channel, assignment, segment, replica, node, from, to, token,
        message, cause,
    } = event;
    let cause = Some(pb::HistoryCause {
        kind: cause.kind.to_string(),
        actor: cause.actor,
        actor_source: cause.actor_source.map(|source| source.to_string()),
        node: cause.node,
        index: cause.index,
        at_ms: cause.at_ms,
        message: cause.message,
    });
    let (kind, token) = (kind.to_string(), token.map(|token| token.0));
    pb::HistoryEvent {
        index, seq, at_ms, kind, service, collection, channel, assignment, segment, replica, node, from, to, token,
        message, cause,
    }
}
