//! Gives each of the operator's changes an actor of its own, and passes the history's moves on to the checks.

use super::world::World;
use crate::chaos::history::causes::{Move, Request};
use crate::chaos::history::{Event, Text};
use crate::model::ClusterVersion;
use crate::model::change::{Change, NodeAction};
use crate::model::history::{self, Actor, ActorSource, HistoryKind};
use crate::state::Command;

impl World {
    /// The actor of the next entry, and what it asks for. `None` unless it is a change.
    pub fn request_in(&self, command: &Command) -> Option<(Option<Actor>, Request)> {
        let Command::Change(change) = command else {
            return None;
        };
        let request = match &**change {
            Change::Node { name, action } => match (action, Text::from(name.as_str())) {
                (NodeAction::Drain, node) => Request::Drain(node),
                (NodeAction::Undrain, node) => Request::Undrain(node),
                (NodeAction::Remove, node) => Request::Remove(node),
                _ => Request::Other,
            },
            Change::CreateCollection { name, .. } => Request::Create(name.to_string().into()),
            Change::Move { collection, .. } | Change::SetCheckpoint { collection, .. } => {
                Request::Replace(collection.to_string().into())
            }
            _ => Request::Other,
        };
        let actor = Actor::new(ActorSource::Token, &format!("user{}", self.log.index() + 1));
        let has_actors = self.placement().version() >= ClusterVersion::V2;
        Some((has_actors.then_some(actor), request))
    }

    /// Call after a change has been accepted.
    pub fn record_request(&mut self, actor: Option<Actor>, request: Request) {
        self.record(Event::Asked {
            actor: actor.map(|actor| actor.name.into()),
            request,
            answered: true,
        });
    }

    pub fn record_moves(&mut self, events: &[history::Event]) {
        let start_ms = self.wall_ms() - self.now().as_millis() as u64;
        for event in events {
            if event.kind == HistoryKind::Upgraded {
                self.record(Event::CausesForgotten);
            } else if event.kind == HistoryKind::Moved
                && let Some(moved) =
                    Move::of(&event.into(), |unix_ms| unix_ms.saturating_sub(start_ms))
            {
                self.record(Event::Moved(Box::new(moved)));
            }
        }
    }
}
