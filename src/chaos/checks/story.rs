//! Short histories for the checks' own tests. All are about channel 0 of `books`.

use crate::chaos::history::{Channel, DownCause, Event, History, Item, Process, Scope, Server};
use crate::model::{Kind, Token};

/// The events, 10 ms apart.
pub(super) fn story(events: impl IntoIterator<Item = Event>) -> History {
    let mut history = History::default();
    for (at_ms, event) in (0..).step_by(10).zip(events) {
        history.record(at_ms, event);
    }
    history
}

pub(super) fn process(node: &str) -> Process {
    Process {
        node: node.into(),
        run: 1,
    }
}

pub(super) fn channel() -> Channel {
    Channel {
        collection: "books".into(),
        number: 0,
    }
}

pub(super) fn item(kind: Kind) -> Item {
    Item {
        kind,
        channel: channel(),
        segment: None,
    }
}

pub(super) fn owns(node: &str, token: u64) -> Event {
    owns_from(node, token, None)
}

pub(super) fn owns_from(node: &str, token: u64, checkpoint: Option<u64>) -> Event {
    let (process, item, token) = (process(node), item(Kind::Owner), Some(Token(token)));
    Event::Acquired {
        process,
        item,
        token,
        checkpoint,
    }
}

pub(super) fn reads(node: &str) -> Event {
    let (process, item) = (process(node), item(Kind::Reader));
    Event::Acquired {
        process,
        item,
        token: None,
        checkpoint: None,
    }
}

pub(super) fn releases(node: &str, kind: Kind) -> Event {
    Event::Released {
        process: process(node),
        item: item(kind),
    }
}

pub(super) fn ends(node: &str) -> Event {
    Event::Ended {
        process: process(node),
    }
}

pub(super) fn routes(readers: &[&str]) -> Event {
    let server = |&node: &&str| Server {
        node: node.into(),
        segment: None,
    };
    Event::Routes {
        channel: channel(),
        version: 0,
        servers: readers.iter().map(server).collect(),
    }
}

pub(super) fn leaves(node: &str) -> Event {
    Event::Leaving {
        process: process(node),
    }
}

pub(super) fn relievable(node: &str) -> Event {
    Event::Relievable {
        process: process(node),
        channel: channel(),
    }
}

pub(super) fn down(node: &str) -> Event {
    Event::Down {
        node: node.into(),
        run: 1,
        cause: DownCause::Died,
    }
}

pub(super) fn elected(member: &str, term: u64) -> Event {
    let member = member.into();
    Event::Elected { member, term }
}

pub(super) fn node(node: &str) -> Scope {
    Scope::Node(node.into())
}

pub(super) fn impaired(scope: Scope, until_ms: u64) -> Event {
    Event::Impaired {
        fault: "freeze".into(),
        scope,
        until_ms,
    }
}
