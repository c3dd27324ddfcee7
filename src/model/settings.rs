//! The cluster's replicated settings, and how they are parsed and printed.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use minicbor::{Decode, Encode};

use super::{Balancer, Error, Name, check_label, limits};

const SETTINGS: usize = 12;
const HOUR_MS: u64 = 3_600_000;
const LOAD_HALF_LIFE_MS: u64 = 60_000;

/// One level (cluster, database or collection) of the load configuration. An unset field comes
/// from the next wider level.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub(crate) struct LoadConfig {
    #[n(0)]
    pub replicas: Option<u32>,
    /// An empty list or one entry puts all replicas in one group; otherwise one entry for each replica.
    #[n(1)]
    pub groups: Option<Vec<Name>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Settings {
    #[n(0)]
    pub lease_ms: u64,
    #[n(1)]
    pub join_window_ms: u64,
    #[n(2)]
    pub release_delay_ms: u64,
    #[n(3)]
    pub replicas: u32,
    #[n(4)]
    pub groups: Vec<Name>,
    #[n(5)]
    pub balancer: Balancer,
    #[n(6)]
    pub max_loads_per_node: u32,
    /// Bytes of live keys and values. History may take as much again.
    #[n(7)]
    pub kv_quota: u64,
    /// Revisions that automatic compaction leaves; 0 leaves all that fit.
    #[n(8)]
    pub kv_history: u64,
    /// The label whose values are the zones. Absent while nothing is spread.
    #[n(9)]
    pub spread_by: Option<String>,
    /// How long a replica that has lost its zone waits for it, while another is complete. Absent if 0.
    #[n(10)]
    pub rebuild_delay_ms: Option<u64>,
    /// Absent while it has its default value. Read it with [`Self::load_half_life`].
    #[n(11)]
    pub load_half_life_ms: Option<u64>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            lease_ms: 5_000,
            join_window_ms: 2_000,
            release_delay_ms: 2_000,
            replicas: 1,
            groups: vec![Name::default_name()],
            balancer: Balancer::Score,
            max_loads_per_node: 32,
            kv_quota: 1 << 30,
            kv_history: 100_000,
            spread_by: None,
            rebuild_delay_ms: None,
            load_half_life_ms: None,
        }
    }
}

/// A new value for one field of [`Settings`].
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) enum Setting {
    #[n(0)]
    LeaseMs(#[n(0)] u64),
    #[n(1)]
    JoinWindowMs(#[n(0)] u64),
    #[n(2)]
    ReleaseDelayMs(#[n(0)] u64),
    #[n(3)]
    Replicas(#[n(0)] u32),
    #[n(4)]
    Groups(#[n(0)] Vec<Name>),
    #[n(5)]
    Balancer(#[n(0)] Balancer),
    #[n(6)]
    MaxLoadsPerNode(#[n(0)] u32),
    #[n(7)]
    KvQuota(#[n(0)] u64),
    #[n(8)]
    KvHistory(#[n(0)] u64),
    #[n(9)]
    SpreadBy(#[n(0)] Option<String>),
    #[n(10)]
    RebuildDelayMs(#[n(0)] u64),
    #[n(11)]
    LoadHalfLifeMs(#[n(0)] u64),
}

impl Setting {
    /// Reads a setting as users type it. This happens before the log, so that `apply` never
    /// depends on a parser.
    pub(crate) fn parse(key: &str, value: &str) -> Result<Self, Error> {
        let parsed = match key {
            "lease" => millis(value, 500..=HOUR_MS).map(Self::LeaseMs),
            "join-window" => millis(value, 0..=HOUR_MS).map(Self::JoinWindowMs),
            "release-delay" => millis(value, 0..=HOUR_MS).map(Self::ReleaseDelayMs),
            "replicas" => {
                number(value, 1..=limits::REPLICAS_PER_COLLECTION as u32).map(Self::Replicas)
            }
            "groups" => names(value).map(Self::Groups),
            "balancer" => Balancer::parse(value).map(Self::Balancer),
            "max-loads-per-node" => number(value, 1..=100_000).map(Self::MaxLoadsPerNode),
            "kv-quota" => number(value, 1..=1 << 40).map(Self::KvQuota),
            "kv-history" => number(value, 0..=1 << 40).map(Self::KvHistory),
            "spread-by" => label_key(value).map(Self::SpreadBy),
            "rebuild-delay" => millis(value, 0..=24 * HOUR_MS).map(Self::RebuildDelayMs),
            "load-half-life" => millis(value, 500..=24 * HOUR_MS).map(Self::LoadHalfLifeMs),
            _ => {
                let keys = Settings::default().entries().map(|(key, _)| key).join(", ");
                return Err(Error::invalid(format!(
                    "no setting {key:?}: use one of {keys}"
                )));
            }
        };
        parsed.map_err(|error| error.about(format_args!("setting {key}")))
    }

    /// Whether release 1 lacks the setting, and this is its default. While version 1 is in force it can have no other
    /// value, so such a setting is left out of listings and of changes.
    pub(crate) fn is_implied_by_version_1(&self) -> bool {
        matches!(
            self,
            Self::SpreadBy(None)
                | Self::RebuildDelayMs(0)
                | Self::LoadHalfLifeMs(LOAD_HALF_LIFE_MS)
        )
    }

    /// [`Self::is_implied_by_version_1`], for a setting as users type it.
    pub(crate) fn text_is_implied_by_version_1(key: &str, value: &str) -> bool {
        Self::parse(key, value).is_ok_and(|setting| setting.is_implied_by_version_1())
    }
}

impl Settings {
    pub(crate) fn set(&mut self, setting: Setting) {
        match setting {
            Setting::LeaseMs(value) => self.lease_ms = value,
            Setting::JoinWindowMs(value) => self.join_window_ms = value,
            Setting::ReleaseDelayMs(value) => self.release_delay_ms = value,
            Setting::Replicas(value) => self.replicas = value,
            Setting::Groups(value) => self.groups = value,
            Setting::Balancer(value) => self.balancer = value,
            Setting::MaxLoadsPerNode(value) => self.max_loads_per_node = value,
            Setting::KvQuota(value) => self.kv_quota = value,
            Setting::KvHistory(value) => self.kv_history = value,
            Setting::LoadHalfLifeMs(ms) => {
                self.load_half_life_ms = Some(ms).filter(|&ms| ms != LOAD_HALF_LIFE_MS)
            }
            Setting::SpreadBy(label) => self.spread_by = label,
            Setting::RebuildDelayMs(ms) => self.rebuild_delay_ms = Some(ms).filter(|&ms| ms > 0),
        }
    }

    /// Every key with its value, formatted so that [`Setting::parse`] reads it back.
    pub(crate) fn entries(&self) -> [(&'static str, String); SETTINGS] {
        let groups: Vec<_> = self.groups.iter().map(Name::as_str).collect();
        [
            ("lease", duration_text(self.lease_ms)),
            ("join-window", duration_text(self.join_window_ms)),
            ("release-delay", duration_text(self.release_delay_ms)),
            ("replicas", self.replicas.to_string()),
            ("groups", groups.join(",")),
            ("balancer", self.balancer.name().to_owned()),
            ("max-loads-per-node", self.max_loads_per_node.to_string()),
            ("kv-quota", self.kv_quota.to_string()),
            ("kv-history", self.kv_history.to_string()),
            ("spread-by", self.spread_by.clone().unwrap_or_default()),
            (
                "rebuild-delay",
                duration_text(self.rebuild_delay_ms.unwrap_or(0)),
            ),
            (
                "load-half-life",
                duration_text(self.load_half_life().as_millis() as u64),
            ),
        ]
    }

    /// The settings that turn `old` into these.
    pub(crate) fn changed_from(&self, old: &Self) -> Vec<Setting> {
        let pairs = self.all().into_iter().zip(old.all());
        pairs
            .filter(|(new, old)| new != old)
            .map(|(new, _)| new)
            .collect()
    }

    /// In the order of [`Self::entries`].
    fn all(&self) -> [Setting; SETTINGS] {
        [
            Setting::LeaseMs(self.lease_ms),
            Setting::JoinWindowMs(self.join_window_ms),
            Setting::ReleaseDelayMs(self.release_delay_ms),
            Setting::Replicas(self.replicas),
            Setting::Groups(self.groups.clone()),
            Setting::Balancer(self.balancer),
            Setting::MaxLoadsPerNode(self.max_loads_per_node),
            Setting::KvQuota(self.kv_quota),
            Setting::KvHistory(self.kv_history),
            Setting::SpreadBy(self.spread_by.clone()),
            Setting::RebuildDelayMs(self.rebuild_delay_ms.unwrap_or(0)),
            Setting::LoadHalfLifeMs(self.load_half_life_ms.unwrap_or(LOAD_HALF_LIFE_MS)),
        ]
    }

    /// The half-life of the averages of reported load. Every other time that concerns load is a multiple of it.
    pub(crate) fn load_half_life(&self) -> Duration {
        Duration::from_millis(self.load_half_life_ms.unwrap_or(LOAD_HALF_LIFE_MS))
    }
}

/// One shell word, such as `1s500ms`.
fn duration_text(ms: u64) -> String {
    humantime::format_duration(Duration::from_millis(ms))
        .to_string()
        .replace(' ', "")
}

fn millis(text: &str, range: RangeInclusive<u64>) -> Result<u64, Error> {
    humantime::parse_duration(text)
        .ok()
        .and_then(|duration| u64::try_from(duration.as_millis()).ok())
        .filter(|ms| range.contains(ms))
        .ok_or_else(|| {
            let (low, high) = (duration_text(*range.start()), duration_text(*range.end()));
            Error::invalid(format!(
                "{text:?} is not a duration from {low} to {high}, such as 5s"
            ))
        })
}

fn number<T>(text: &str, range: RangeInclusive<T>) -> Result<T, Error>
where
    T: std::str::FromStr + PartialOrd + Display,
{
    text.parse()
        .ok()
        .filter(|value| range.contains(value))
        .ok_or_else(|| {
            let (low, high) = (range.start(), range.end());
            Error::invalid(format!(
                "{text:?} is not a whole number from {low} to {high}"
            ))
        })
}

/// Empty text stands for no label.
fn label_key(text: &str) -> Result<Option<String>, Error> {
    if text.is_empty() {
        return Ok(None);
    }
    check_label(text, "")?;
    Ok(Some(text.to_owned()))
}

fn names(text: &str) -> Result<Vec<Name>, Error> {
    text.split_terminator(',')
        .map(|name| Name::parse("group", name.trim()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_read_back_as_they_are_shown() {
        let mut changed = Settings::default();
        for (key, value) in [
            ("lease", "1500ms"),
            ("groups", "a, b"),
            ("balancer", "row-count"),
            ("spread-by", "topology.kubernetes.io/zone"),
            ("rebuild-delay", "10m"),
        ] {
            changed.set(Setting::parse(key, value).unwrap());
        }
        let mut copy = Settings::default();
        for (key, value) in changed.entries() {
            copy.set(Setting::parse(key, &value).unwrap());
        }
        assert_eq!(copy, changed);
        assert_eq!(copy.lease_ms, 1500);
        let parsed = changed
            .entries()
            .map(|(key, value)| Setting::parse(key, &value).unwrap());
        assert_eq!(parsed, changed.all());
    }

    #[test]
    fn version_1_implies_the_defaults_of_exactly_the_keys_that_release_1_lacks() {
        let mut implied = Settings::default().entries().to_vec();
        implied.retain(|(key, value)| Setting::text_is_implied_by_version_1(key, value));
        let keys = Vec::from_iter(implied.iter().map(|(key, _)| *key));
        assert_eq!(keys, ["spread-by", "rebuild-delay", "load-half-life"]);
        for key in keys {
            assert!(!Setting::text_is_implied_by_version_1(key, "5s"));
        }
    }

    #[test]
    fn a_bad_value_names_its_key_and_what_would_do() {
        let error = Setting::parse("lease", "5").unwrap_err();
        assert_eq!(
            error.message(),
            r#"setting lease: "5" is not a duration from 500ms to 1h, such as 5s"#
        );
        assert!(
            Setting::parse("leas", "5s")
                .unwrap_err()
                .message()
                .contains("lease, join-window")
        );
    }
}
