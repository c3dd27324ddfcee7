//! The moves that the cluster's own history lists, and the requests that they may be followed back to.

use serde::Serialize;

use super::{Channel, Item, Text};
use crate::model::view::{CauseKind, HistoryEvent, HistoryKind};
use crate::model::{Kind, Token};

/// A move, as `shardwright history` gives it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Move {
    pub item: Item,
    pub replica: Option<u32>,
    pub from: Option<Text>,
    pub to: Text,
    pub token: Option<Token>,
    pub cause: CauseKind,
    pub cause_ms: u64,
    pub cause_node: Option<Text>,
    pub actor: Option<Text>,
    pub message: Text,
}

/// What an operator asked for, as far as it can explain the move of an owner.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    Drain(Text),
    Undrain(Text),
    Remove(Text),
    Create(Text),
    /// A pin or a checkpoint in this collection.
    Replace(Text),
    Other,
}

impl Move {
    /// `None` unless the event is a move. `run_ms` converts Unix time to the run's.
    pub fn of(event: &HistoryEvent, run_ms: impl Fn(u64) -> u64) -> Option<Self> {
        let text = |text: &Option<String>| text.as_deref().map(Text::from);
        let kind = match (event.replica, &event.segment) {
            _ if event.kind != HistoryKind::Moved => return None,
            (None, _) => Kind::Owner,
            (_, None) => Kind::Reader,
            _ => Kind::Segment,
        };
        Some(Self {
            item: Item {
                kind,
                channel: Channel::new(event.collection.as_ref()?, event.channel?),
                segment: text(&event.segment),
            },
            replica: event.replica,
            from: text(&event.from),
            to: text(&event.to)?,
            token: event.token,
            cause: event.cause.kind,
            cause_ms: run_ms(event.cause.at_ms),
            cause_node: text(&event.cause.node),
            actor: text(&event.cause.actor),
            message: event.cause.message.as_str().into(),
        })
    }
}
