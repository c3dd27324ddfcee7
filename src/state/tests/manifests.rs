//! What a manifest is said to have changed.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;
use crate::model::change::{CollectionSpec, Manifest, ServiceSpec};
use crate::model::view::HistoryEvent;
use crate::model::{Amounts, Group, LoadConfig, MaxUnavailable, Properties};
use crate::state::Placement;

fn maybe<T>(rng: &mut StdRng, value: T) -> Option<T> {
    rng.random_bool(0.5).then_some(value)
}

fn random_manifest(rng: &mut StdRng) -> Manifest {
    let load = |rng: &mut StdRng| {
        let group = name(["hot", "default"][rng.random_range(0..2usize)]);
        let replicas = rng.random_range(1..3u32);
        LoadConfig {
            replicas: maybe(rng, replicas),
            groups: maybe(rng, vec![group]),
        }
    };
    let mut manifest = Manifest::default();
    let hot = Group {
        limits: rng.random_range(1..3u32),
        labels: maybe(rng, ("disk".to_owned(), "ssd".to_owned()))
            .into_iter()
            .collect(),
        ..Group::default()
    };
    manifest.groups.insert(name("hot"), hot);
    let lease = Setting::LeaseMs(1000 * rng.random_range(4..6u64));
    let zones = Setting::SpreadBy(maybe(rng, "zone".to_owned()));
    manifest.settings = vec![lease, zones];
    let max_unavailable = maybe(rng, "2".parse::<MaxUnavailable>().unwrap());
    let service = (name("search"), ServiceSpec { max_unavailable });
    manifest.services = maybe(rng, [service].into());
    manifest.databases.insert(name("shop"), load(rng));
    for collection in ["books", "shop/toys"] {
        let (elastic, loaded) = (maybe(rng, true), rng.random_bool(0.5));
        let properties = Properties {
            waits_on_restart: maybe(rng, true),
            standbys: maybe(rng, 1),
            uses: maybe(rng, Amounts::parse([("cpu", 0.5)]).unwrap()),
            elastic,
            auto_split: elastic.and(maybe(rng, true)),
            max_channels: maybe(rng, 64),
            ..Properties::default()
        };
        let spec = CollectionSpec {
            channels: 2,
            load: load(rng),
            loaded: maybe(rng, loaded),
            properties,
        };
        manifest.collections.extend(maybe(
            rng,
            (collection.parse::<CollectionName>().unwrap(), spec),
        ));
    }
    manifest
}

/// All that a manifest can set.
fn policy(placement: &Placement) -> String {
    let collections = placement.collections.values().map(|collection| {
        let info = &collection.info;
        let properties = Properties {
            max_channels: Some(info.properties.max_channels(info.channels)),
            ..info.properties.clone()
        };
        (
            &info.name,
            info.channels,
            &info.load,
            info.loaded,
            properties,
        )
    });
    let shared = (
        &placement.meta.settings,
        &placement.groups,
        &placement.databases,
    );
    format!(
        "{shared:?} {:?} {:?}",
        placement.services,
        Vec::from_iter(collections)
    )
}

#[test]
fn the_listed_changes_do_what_the_manifest_did_and_each_is_needed() {
    for seed in 0..20 {
        let (mut rng, mut log) = (StdRng::seed_from_u64(seed), Log::default());
        for _ in 0..8 {
            let (before, manifest) = (log.state.placement.clone(), random_manifest(&mut rng));
            log.events.clear();
            log.change(Change::Apply { manifest }).unwrap();

            let (mut replayed, mut commands) = (before.clone(), Vec::new());
            for change in before.changes_by_manifest(&log.state.placement) {
                let (earlier, command) = (policy(&replayed), change.attempt().command);
                replayed.change(0, change).unwrap();
                assert_ne!(policy(&replayed), earlier, "seed {seed}: {command}");
                commands.push(command);
            }
            assert_eq!(
                policy(&replayed),
                policy(&log.state.placement),
                "seed {seed}"
            );
            let recorded = log.events.iter().filter(|event| event.is_request()).skip(1);
            let recorded = recorded.map(|event| HistoryEvent::from(event).message);
            assert_eq!(Vec::from_iter(recorded), commands, "seed {seed}");
        }
    }
}

#[test]
fn a_label_cannot_pass_for_a_flag_and_a_command_that_is_cut_says_so() {
    let command = |value: &str| {
        let group = Group {
            labels: [("k".to_owned(), value.to_owned())].into(),
            ..Group::default()
        };
        let name = name("g");
        Change::SetGroup { name, group }.attempt().command
    };
    let start = "group set g --requests 0 --limits 0 --label";
    assert_eq!(command("ssd"), format!("{start} k=ssd"));
    assert_eq!(command("a --limits 9"), format!("{start} 'k=a --limits 9'"));
    assert_eq!(command("it's $HOME"), format!(r"{start} 'k=it'\''s $HOME'"));
    let cut = command(&"é".repeat(300));
    assert!(cut.len() <= 400 && cut.ends_with("é..."), "{cut}");
}
