//! Short histories for the checks' own tests. All are about channel 0 of `books`.

use crate::chaos::history::{Channel, DownCause, Event, History, Item, Process, Scope, Server};
use crate::model::{HashRange, Kind, Token};

/// The events, 10 ms apart.
pub(super) fn history_of(events: impl IntoIterator<Item = Event>) -> History {
    let mut history = History::default();
    for (at_ms, event) in (0..).step_by(10).zip(events) {
        history.record(at_ms, event);
    }
    history
}

pub(super) fn process(node: &str) -> Process {
    Process::new(node, 1)
}

pub(super) fn channel() -> Channel {
    Channel::new("books", 0)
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
    acquired(node, Kind::Owner, Some(Token(token)), checkpoint)
}

pub(super) fn reads(node: &str) -> Event {
    acquired(node, Kind::Reader, None, None)
}

pub(super) fn acquired(node: &str, kind: Kind, token: Option<Token>, from: Option<u64>) -> Event {
    Event::Acquired {
        process: process(node),
        item: item(kind),
        token,
        checkpoint: from,
    }
}

pub(super) fn commit(token: u64, checkpoint: u64, acknowledged: bool) -> Event {
    Event::Committed {
        channel: channel(),
        token: Token(token),
        checkpoint,
        acknowledged,
    }
}

pub(super) fn whole() -> HashRange {
    HashRange::whole(0, 1)
}

/// An owner of another channel than 0 too, whose range is that of its checkpoints together.
pub(super) fn takes(
    node: &str,
    number: u32,
    token: u64,
    succeeds: &[u32],
    checkpoints: &[(HashRange, Option<u64>)],
) -> Event {
    Event::TookKeys {
        process: process(node),
        channel: Channel::new("books", number),
        token: Token(token),
        range: checkpoints
            .iter()
            .map(|part| part.0)
            .reduce(HashRange::up_to)
            .unwrap(),
        succeeds: succeeds.into(),
        checkpoints: checkpoints.into(),
    }
}

pub(super) fn commit_to(number: u32, token: u64, checkpoint: u64) -> Event {
    Event::Committed {
        channel: Channel::new("books", number),
        token: Token(token),
        checkpoint,
        acknowledged: true,
    }
}

pub(super) fn checkpoint_set(checkpoint: u64, last_token: u64) -> Event {
    Event::CheckpointSet {
        channel: channel(),
        checkpoint,
        last_token: Token(last_token),
    }
}

pub(super) fn dropped(last_token: u64) -> Event {
    Event::Dropped {
        collection: channel().collection,
        last_token: Token(last_token),
    }
}

pub(super) fn releases(node: &str, kind: Kind) -> Event {
    let (process, item) = (process(node), item(kind));
    Event::Released { process, item }
}

pub(super) fn ends(node: &str) -> Event {
    let process = process(node);
    Event::Ended { process }
}

pub(super) fn loses_output(node: &str) -> Event {
    let process = process(node);
    Event::OutputLost { process }
}

pub(super) fn routes(readers: &[&str]) -> Event {
    let server = |node: &&str| Server::new(node, None);
    Event::Routes {
        channel: channel(),
        version: 0,
        servers: readers.iter().map(server).collect(),
    }
}

pub(super) fn leaves(node: &str) -> Event {
    let process = process(node);
    Event::Leaving { process }
}

pub(super) fn replaceable(node: &str) -> Event {
    let (process, channel) = (process(node), channel());
    Event::Replaceable { process, channel }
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
