//! How many replicas a collection should have, and where, from three levels of configuration.

use super::{Collection, Placement};
use crate::model::{Error, LoadConfig, Name, limits};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Level {
    Cluster,
    Database,
    Collection,
}

impl Level {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Cluster => "cluster",
            Self::Database => "database",
            Self::Collection => "collection",
        }
    }
}

/// A collection's load configuration, with each field taken from the narrowest level that sets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EffectiveLoadConfig<'a> {
    pub replicas: u32,
    pub replicas_from: Level,
    pub groups: &'a [Name],
    pub groups_from: Level,
}

impl EffectiveLoadConfig<'_> {
    /// One entry for each replica.
    pub(crate) fn group_of_each_replica(&self) -> Vec<Name> {
        match self.groups {
            [] => vec![Name::default_name(); self.replicas as usize],
            [only] => vec![only.clone(); self.replicas as usize],
            each => each.to_vec(),
        }
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        let Self {
            replicas, groups, ..
        } = *self;
        if groups.len() > 1 && groups.len() != replicas as usize {
            return Err(Error::invalid(format!(
                "{replicas} replicas (set on the {}) don't match {} groups (set on the {}): \
                 name one group, or one for each replica",
                self.replicas_from.name(),
                groups.len(),
                self.groups_from.name(),
            )));
        }
        Ok(())
    }
}

impl Placement {
    /// The load configuration that applies whenever the collection is loaded.
    pub(crate) fn wanted<'a>(&'a self, collection: &'a Collection) -> EffectiveLoadConfig<'a> {
        let settings = &self.meta.settings;
        let mut wanted = EffectiveLoadConfig {
            replicas: settings.replicas,
            replicas_from: Level::Cluster,
            groups: &settings.groups,
            groups_from: Level::Cluster,
        };
        let database = self.databases.get(&collection.name().database);
        let narrower = [
            (Level::Database, database),
            (Level::Collection, Some(&collection.info.load)),
        ];
        for (level, config) in narrower {
            if let Some(replicas) = config.and_then(|config| config.replicas) {
                (wanted.replicas, wanted.replicas_from) = (replicas, level);
            }
            if let Some(groups) = config.and_then(|config| config.groups.as_deref()) {
                (wanted.groups, wanted.groups_from) = (groups, level);
            }
        }
        wanted
    }

    /// Validates each field of one level, without comparing them to each other.
    pub(super) fn check_level(&self, config: &LoadConfig) -> Result<(), Error> {
        if config.replicas == Some(0) {
            return Err(Error::invalid(
                "there must be at least 1 replica: `collection release` unloads a collection",
            ));
        }
        let replicas = config.replicas.unwrap_or(1) as usize;
        let groups = config.groups.as_deref().unwrap_or_default();
        limits::check("replicas", replicas, limits::REPLICAS_PER_COLLECTION)?;
        limits::check("groups", groups.len(), limits::REPLICAS_PER_COLLECTION)?;
        groups
            .iter()
            .try_for_each(|group| self.group_named(group).map(drop))
    }
}
