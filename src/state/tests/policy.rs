//! The three levels of the load configuration.

use super::*;
use crate::model::{Group, LoadConfig};
use crate::state::placement::Level;

fn edit(replicas: Option<u32>, groups: Option<&[&str]>) -> LoadEdit {
    let groups = groups.map(|groups| groups.iter().map(|group| name(group)).collect());
    LoadEdit {
        inherit: false,
        set: LoadConfig { replicas, groups },
    }
}

fn with_groups() -> Log {
    let mut log = Log::with_nodes(&[]);
    for group in ["x", "y"] {
        log.change(Change::SetGroup {
            name: name(group),
            group: Group::default(),
        })
        .unwrap();
    }
    log
}

#[test]
fn each_field_comes_from_the_narrowest_level_whatever_the_order() {
    let mut changes = [
        configure(Setting::Replicas(5)),
        Change::AlterDatabase {
            name: name("default"),
            edit: edit(Some(4), Some(&["x"])),
        },
        Change::AlterCollection {
            name: books(),
            edit: edit(Some(2), None),
            properties: Default::default(),
        },
    ];
    for _ in 0..changes.len() {
        changes.rotate_left(1);
        let mut log = with_groups();
        for change in &changes {
            log.change(change.clone()).unwrap();
        }
        let wanted = log.state.placement.wanted(log.books());
        assert_eq!(
            (wanted.replicas_from, wanted.groups_from),
            (Level::Collection, Level::Database)
        );
        assert_eq!(wanted.group_of_each_replica(), [name("x"), name("x")]);

        let edit = LoadEdit {
            inherit: true,
            ..LoadEdit::default()
        };
        log.change(Change::AlterCollection {
            name: books(),
            edit,
            properties: Default::default(),
        })
        .unwrap();
        assert_eq!(log.state.placement.wanted(log.books()).replicas, 4);
    }
}

#[test]
fn a_change_that_would_break_a_collection_is_refused_whole_and_names_it() {
    let mut log = with_groups();
    log.change(configure(Setting::Replicas(2))).unwrap();
    log.change(load_books(edit(None, Some(&["x", "y"]))))
        .unwrap();
    let before = log.state.clone();

    let settings = vec![Setting::LeaseMs(9_000), Setting::Replicas(3)];
    let error = log.change(Change::Configure { settings }).unwrap_err();
    assert!(
        error.message().starts_with("collection books: 3 replicas"),
        "{error}"
    );
    assert_eq!(log.state, before);
}

#[test]
fn more_replicas_than_nodes_is_accepted_with_a_warning() {
    let mut log = with_groups();
    let reply = log.change(load_books(edit(Some(5), None)));
    let Ok(Reply::Changed { warnings }) = reply else {
        panic!("{reply:?}")
    };
    assert!(
        warnings[0].contains("wants 5 replicas in group default"),
        "{warnings:?}"
    );
}
