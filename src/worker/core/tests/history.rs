//! Stale commands, restores, and leaders that have lost history.

use super::fixture::*;

#[test]
fn commands_of_an_earlier_term_or_sequence_change_nothing() {
    let mut node = Node::holding(&[owner(1, 7)]);
    for (term, sequence) in [(1, 99), (2, 1)] {
        assert_eq!(node.command_at((term, sequence), &[owner(2, 8)], &[1]), "");
    }
}

fn watermark(term: u64, nonce: u64, token: u64) -> Option<Watermark> {
    Some(Watermark { term, nonce, token })
}

/// An owner under token 7 in term 2, whose next hello has been sent.
fn reconnecting_owner() -> Node {
    let mut node = Node::new();
    node.at(0);
    node.welcome_at("c", 1, watermark(2, 22, 5));
    node.command(&[owner(1, 7)], &[]);
    node.done(1);
    node.done(1);
    assert_eq!(node.input(Input::Closed), "connect, hello");
    let Some(Effect::Send(NodeMessage::Hello(hello))) = node.effects.last() else {
        panic!("no hello")
    };
    assert_eq!(hello.watermark, watermark(2, 22, 7));
    node.now_ms = 100;
    node
}

#[test]
fn a_leader_that_has_lost_history_gives_no_lease_and_ends_every_ownership() {
    for behind in [
        watermark(1, 11, 7),
        watermark(2, 33, 7),
        watermark(3, 33, 6),
    ] {
        let mut node = reconnecting_owner();
        let effects = node.welcome_at("c", 1, behind);
        assert_eq!(effects, "lost 1 at 100, release(1), disconnect");
        assert!(node.core.leader_is_behind());

        // A restore begins a new history.
        node.at(200);
        assert_eq!(node.welcome_at("c", 2, behind), "lease 5200, holdings []");
        assert!(!node.core.leader_is_behind());
    }
}

#[test]
fn the_same_leader_a_later_one_and_one_of_release_1_all_keep_an_owner() {
    for sound in [watermark(2, 22, 7), watermark(3, 33, 7), None] {
        let effects = reconnecting_owner().welcome_at("c", 1, sound);
        assert_eq!(effects, "lease 5100, holdings [1 serving]");
    }
}

#[test]
fn a_leader_of_release_1_that_has_lost_history_is_detected_by_its_first_commands() {
    for (term, sequence) in [(1, 99), (2, 1)] {
        let mut node = reconnecting_owner();
        node.welcome("c", 1);
        let effects = node.command_at((term, sequence), &[], &[1]);
        assert_eq!(effects, "lost 1 at 100, release(1), disconnect");
    }
}

#[test]
fn only_a_later_epoch_of_the_same_cluster_is_accepted_and_it_ends_every_ownership() {
    let mut node = Node::holding(&[owner(1, 7), reader(2, 0)]);
    node.input(Input::Closed);
    assert_eq!(node.welcome("other", 5), "disconnect");
    node.at(100);
    let effects = node.welcome("c", 2);
    assert_eq!(
        effects,
        "lost 1 at 100, release(1), lease 5100, holdings [2 serving]"
    );
    node.sequence = 0;
    assert_eq!(node.command(&[reader(3, 0)], &[]), "load(3)");
    node.input(Input::Closed);
    node.at(400);
    assert_eq!(node.welcome("c", 1), "disconnect");
}
