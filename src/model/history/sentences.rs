//! Puts typed events into words. Nothing here is stored, so the wording may change.

use std::fmt;

use super::{Cause, CauseKind, Event, HistoryKind, Stage, Transition};
use crate::model::view::{HistoryCause, HistoryEvent};
use crate::model::{Kind, Name, Token};

impl From<&Event> for HistoryEvent {
    fn from(event: &Event) -> Self {
        let text = |name: &Option<Name>| name.as_ref().map(Name::to_string);
        let (step, cause) = (event.assignment.as_ref(), &*event.cause);
        let (from, to) = match event.kind {
            HistoryKind::Moved => (text(&event.from), text(&event.node)),
            HistoryKind::Lost | HistoryKind::Released => (text(&event.node), None),
            _ => (None, None),
        };
        Self {
            index: event.index,
            seq: event.seq,
            at_ms: event.at_ms,
            kind: event.kind,
            service: text(&event.service),
            collection: event.collection.as_ref().map(ToString::to_string),
            channel: event.channel,
            assignment: step.map(|step| match step.is_standby() {
                true => "standby".into(),
                false => step.kind.to_string(),
            }),
            segment: step.and_then(|step| text(&step.segment)),
            replica: step.and_then(|step| step.replica),
            node: text(&event.node),
            from,
            to,
            token: step.and_then(|step| step.token).map(Token),
            message: event.message(),
            cause: HistoryCause {
                kind: cause.kind,
                actor: cause.actor.as_ref().map(|actor| actor.name.clone()),
                actor_source: cause.actor.as_ref().map(|actor| actor.source),
                node: text(&cause.node),
                index: cause.index,
                at_ms: cause.at_ms,
                message: cause.to_string(),
            },
        }
    }
}

impl Event {
    fn message(&self) -> String {
        let place = match (&self.collection, self.channel) {
            (Some(collection), Some(channel)) => format!("{collection}/{channel}"),
            (Some(collection), None) => collection.to_string(),
            (None, _) => String::new(),
        };
        let node = self.node.as_ref().map_or("", Name::as_str);
        if let Some(step) = &self.assignment {
            return format!("{place}: {}", self.assignment_message(step, node));
        }
        let detail = self.detail.as_deref().unwrap_or_default();
        let command = self.cause.detail.as_deref().unwrap_or_default();
        match self.kind {
            HistoryKind::Change if !detail.is_empty() => detail.into(),
            HistoryKind::Change => command.into(),
            HistoryKind::Refused => format!("refused: {detail}"),
            HistoryKind::NodeUp => format!("node {node} is up"),
            HistoryKind::NodeDown => format!("node {node} is down"),
            HistoryKind::NodeStopping => format!("node {node} is stopping"),
            HistoryKind::NodeReady => format!("node {node} serves all that it should"),
            HistoryKind::NodeOverdue => format!("node {node} has not come back"),
            HistoryKind::NodeGrouped => format!("node {node} joined group {detail}"),
            HistoryKind::PermitExpired => format!("node {node} no longer has a permit"),
            HistoryKind::Split => format!("{place} was split into channels {detail}"),
            HistoryKind::Merged => format!("{place} was merged into channel {detail}"),
            HistoryKind::Upgraded => format!("the cluster version was raised to {detail}"),
            HistoryKind::Gap => {
                let (first, last) = (self.cause.index, self.index);
                format!("GAP: the events of log entries {first} to {last} are missing")
            }
            _ => format!("{place}: {detail}"),
        }
    }

    fn assignment_message(&self, step: &Transition, node: &str) -> String {
        let item = step.describe();
        let token = step.token.map(|token| format!(", with token {token}"));
        let token = token.unwrap_or_default();
        match (self.kind, self.from.as_ref().map(Name::as_str), step.after) {
            (HistoryKind::Moved, None, _) => format!("{item} was placed on {node}{token}"),
            (HistoryKind::Moved, Some(from), _) if from == node => {
                format!("{item} is back on {node}{token}")
            }
            (HistoryKind::Moved, Some(from), _) => {
                format!("{item} moved from {from} to {node}{token}")
            }
            (HistoryKind::Lost, ..) => format!("{item} on {node} was lost"),
            (HistoryKind::Failed, ..) => format!("{item} on {node} failed"),
            (_, _, None) => format!("{item} on {node} has ended"),
            (_, _, Some(Stage::Loading)) => format!("{item} on {node} is loading"),
            (_, _, Some(Stage::Granted | Stage::Serving)) => format!("{item} on {node} serves"),
            (_, _, Some(Stage::Releasing)) => format!("{item} on {node} is released"),
            (_, _, Some(Stage::Warming)) => format!("{item} was placed on {node}"),
            (_, _, Some(Stage::Standby)) => format!("{item} on {node} is warm"),
            (_, _, Some(Stage::Lagging)) => format!("{item} on {node} is far behind"),
        }
    }
}

impl Transition {
    /// One that is being promoted counts as an owner.
    fn is_standby(&self) -> bool {
        let leaves = matches!(self.after, None | Some(Stage::Releasing));
        let stage = if leaves { self.before } else { self.after };
        stage.is_some_and(Stage::is_standby)
    }

    fn describe(&self) -> String {
        let replica = self.replica.unwrap_or_default();
        match (self.kind, &self.segment) {
            (Kind::Owner, _) if self.is_standby() => "a standby".into(),
            (Kind::Owner, _) => "the owner".into(),
            (_, Some(segment)) => format!("segment {segment} of replica {replica}"),
            (_, None) => format!("the reader of replica {replica}"),
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let node = self.node.as_ref().map_or("", Name::as_str);
        let detail = self.detail.as_deref().unwrap_or_default();
        match (self.kind, &self.actor) {
            (CauseKind::Change, Some(actor)) => return write!(f, "`{detail}` by {actor}"),
            (CauseKind::Change, None) => return write!(f, "`{detail}` by an unknown caller"),
            (CauseKind::Timer | CauseKind::Gap, _) => return f.write_str(detail),
            (CauseKind::Imbalance, _) if !detail.is_empty() => return f.write_str(detail),
            (CauseKind::Commit, _) => f.write_str("the channel's owner committed"),
            (CauseKind::NodeDied, _) => write!(f, "node {node} died"),
            (CauseKind::NodeStopped, _) => write!(f, "node {node} was stopped"),
            (CauseKind::NodeRestarted, _) => write!(f, "node {node} was restarted"),
            (CauseKind::NodeJoined, _) => write!(f, "node {node} joined"),
            (CauseKind::NodeReturned, _) => write!(f, "node {node} is back from a restart"),
            (CauseKind::NodeGaveUp, _) => write!(
                f,
                "node {node} let go by itself, as it does when it cannot renew its lease in time"
            ),
            (CauseKind::LoadFailed, _) => write!(f, "it failed on node {node}"),
            (CauseKind::Imbalance, _) => f.write_str("the load was uneven"),
            (CauseKind::Restore, _) => f.write_str("the cluster was restored or recovered"),
            (CauseKind::Report, _) => f.write_str("the node reported it"),
            (CauseKind::Unknown, _) => f.write_str("the first cause was not recorded"),
        }?;
        if !detail.is_empty() {
            write!(f, ": {detail}")?;
        }
        match &self.after {
            Some(after) => write!(f, ", after {after}"),
            None => Ok(()),
        }
    }
}
