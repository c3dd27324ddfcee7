//! Why something happened, and who asked for it.

use std::fmt;

use minicbor::{Decode, Encode};

use super::{ActorSource, CauseKind};
use crate::model::{Name, limits};

/// Who made a change.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Actor {
    #[n(0)]
    pub source: ActorSource,
    #[n(1)]
    pub name: String,
}

impl Actor {
    /// A certificate or a caller may give any text, so it is cut to one short line.
    pub(crate) fn new(source: ActorSource, name: &str) -> Self {
        let name = one_line(name, limits::NAME_BYTES);
        Self { source, name }
    }
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.source {
            ActorSource::Role => write!(f, "an unnamed {} credential", self.name),
            ActorSource::Claim => write!(f, "{} (claimed)", self.name),
            _ => f.write_str(&self.name),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Cause {
    /// The log entry in which it happened.
    #[n(0)]
    pub index: u64,
    #[n(1)]
    pub at_ms: u64,
    #[n(2)]
    pub kind: CauseKind,
    /// A change's command, a node's error, or what else the kind leaves open.
    #[n(3)]
    pub detail: Option<String>,
    #[n(4)]
    pub actor: Option<Actor>,
    #[n(5)]
    pub node: Option<Name>,
    /// For an imbalance: what changed shortly before it. That is likely to have made it, but need not have.
    #[n(6)]
    pub after: Option<Box<Cause>>,
}

impl Cause {
    pub(crate) fn new(kind: CauseKind, index: u64, at_ms: u64) -> Self {
        Self {
            index,
            at_ms,
            kind,
            detail: None,
            actor: None,
            node: None,
            after: None,
        }
    }

    /// Its actor or, for an imbalance, that of the change before it.
    pub(crate) fn actor_behind(&self) -> Option<&Actor> {
        self.after.as_deref().unwrap_or(self).actor.as_ref()
    }

    pub(crate) fn with_detail(self, detail: impl Into<String>) -> Self {
        let detail = Some(detail.into());
        Self { detail, ..self }
    }
}

/// At most `bytes` of `text`, without control characters.
pub(super) fn one_line(text: &str, bytes: usize) -> String {
    text[..text.floor_char_boundary(bytes)].replace(char::is_control, " ")
}
