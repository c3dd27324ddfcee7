//! What a manifest has changed: the difference of two states, as the single changes that would have done the same.

use super::{CollectionInfo, Placement};
use crate::model::change::{Change, LoadEdit, ServiceSpec};
use crate::model::{LoadConfig, Properties};
use crate::state::record::differences;

impl Placement {
    /// Covers what a manifest can do, so it finds no removal. Each change comes after those that it may depend on.
    pub(crate) fn changes_by_manifest<'a>(
        &'a self,
        after: &'a Self,
    ) -> impl Iterator<Item = Change> + 'a {
        let groups = differences(&self.groups, &after.groups).filter_map(|(name, _, new)| {
            let (name, group) = (name.clone(), new?.clone());
            Some(Change::SetGroup { name, group })
        });
        let settings = after.meta.settings.changed_from(&self.meta.settings);
        let settings = settings.into_iter().map(|setting| Change::Configure {
            settings: vec![setting],
        });
        let services =
            differences(&self.services, &after.services).filter_map(|(name, old, new)| {
                let max_unavailable = new?.max_unavailable;
                (max_unavailable != old.and_then(|old| old.max_unavailable)).then(|| {
                    Change::SetService {
                        name: name.clone(),
                        spec: ServiceSpec { max_unavailable },
                    }
                })
            });
        let databases =
            differences(&self.databases, &after.databases).flat_map(|(name, old, new)| {
                let create = old
                    .is_none()
                    .then(|| Change::CreateDatabase { name: name.clone() });
                let edit = new.and_then(|new| load_edit(old, new));
                let alter = edit.map(|edit| Change::AlterDatabase {
                    name: name.clone(),
                    edit,
                });
                create.into_iter().chain(alter)
            });
        let collections = differences(&self.collections, &after.collections)
            .filter_map(|(_, old, new)| {
                Some(collection_changes(old.map(|old| &old.info), &new?.info))
            })
            .flatten();
        groups
            .chain(settings)
            .chain(services)
            .chain(databases)
            .chain(collections)
    }
}

/// At most two.
fn collection_changes(old: Option<&CollectionInfo>, new: &CollectionInfo) -> Vec<Change> {
    let name = || new.name.clone();
    let mut changes = Vec::new();
    if old.is_none() {
        changes.push(Change::CreateCollection {
            name: name(),
            channels: new.channels,
            properties: new.properties.clone(),
        });
    }
    let was_loaded = old.is_some_and(|old| old.loaded);
    let mut edit = load_edit(old.map(|old| &old.load), &new.load);
    let load = (new.loaded && !was_loaded).then(|| Change::LoadCollection {
        name: name(),
        edit: edit.take().unwrap_or_default(),
    });
    let properties = old.map_or_else(Properties::default, |old| {
        old.properties.edit_to(&new.properties, new.channels)
    });
    if edit.is_some() || !properties.is_empty() {
        changes.push(Change::AlterCollection {
            name: name(),
            edit: edit.unwrap_or_default(),
            properties,
        });
    }
    changes.extend(load);
    if was_loaded && !new.loaded {
        changes.push(Change::ReleaseCollection { name: name() });
    }
    changes
}

/// It names only what differs, unless a field is cleared: `inherit` clears both.
fn load_edit(old: Option<&LoadConfig>, new: &LoadConfig) -> Option<LoadEdit> {
    let old = old.cloned().unwrap_or_default();
    let inherit = (old.replicas.is_some() && new.replicas.is_none())
        || (old.groups.is_some() && new.groups.is_none());
    let set = LoadConfig {
        replicas: new
            .replicas
            .filter(|_| inherit || old.replicas != new.replicas),
        groups: new
            .groups
            .clone()
            .filter(|_| inherit || old.groups != new.groups),
    };
    (old != *new).then_some(LoadEdit { inherit, set })
}
