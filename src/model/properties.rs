//! A collection's properties: what `collection create`, `collection alter` and the manifest set, apart from its
//! channels and its load configuration.

use minicbor::{Decode, Encode};

use super::{Amounts, Error, Name, limits};

/// In a collection's record, `None` means the default. In a change, `None` leaves the property as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Properties {
    /// The service whose nodes hold the collection. It is fixed at creation.
    #[n(0)]
    pub service: Option<Name>,
    /// Whether its channels have owners. It is fixed at creation.
    #[n(1)]
    pub owners: Option<bool>,
    /// Whether a restarting node's owners wait for it, instead of moving away and back.
    #[n(2)]
    pub waits_on_restart: Option<bool>,
    /// What the owner and each reader of one channel are expected to use, until they report.
    #[n(4)]
    pub uses: Option<Amounts>,
    /// How many standbys each channel has.
    #[n(3)]
    pub standbys: Option<u32>,
    /// Whether its channels can split and merge.
    #[n(5)]
    pub elastic: Option<bool>,
    /// Whether the planner splits and merges them by their load.
    #[n(6)]
    pub auto_split: Option<bool>,
    /// The number of channels at which automatic splits stop.
    #[n(7)]
    pub max_channels: Option<u32>,
}

impl Properties {
    /// Replaces each property that `edit` sets.
    pub(crate) fn edited(self, edit: Self) -> Self {
        Self {
            service: edit.service.or(self.service),
            owners: edit.owners.or(self.owners),
            waits_on_restart: edit.waits_on_restart.or(self.waits_on_restart),
            standbys: edit.standbys.or(self.standbys),
            uses: edit.uses.or(self.uses),
            elastic: edit.elastic.or(self.elastic),
            auto_split: edit.auto_split.or(self.auto_split),
            max_channels: edit.max_channels.or(self.max_channels),
        }
    }

    /// The edit that gives a collection of `roots` channels the properties `new`. It spells out a return to a default.
    pub(crate) fn edit_to(&self, new: &Self, roots: u32) -> Self {
        fn changed<T: PartialEq>(old: T, new: T) -> Option<T> {
            (old != new).then_some(new)
        }
        let uses = |properties: &Self| properties.uses.clone().unwrap_or_default();
        Self {
            service: changed(self.service(), new.service()).cloned(),
            owners: changed(self.has_owners(), new.has_owners()),
            waits_on_restart: changed(self.waits_on_restart(), new.waits_on_restart()),
            standbys: changed(self.standbys.unwrap_or(0), new.standbys.unwrap_or(0)),
            uses: changed(uses(self), uses(new)),
            elastic: changed(self.is_elastic(), new.is_elastic()),
            auto_split: changed(self.auto_split(), new.auto_split()),
            max_channels: changed(self.max_channels(roots), new.max_channels(roots)),
        }
    }

    /// Unsets each property that has its default value, so that one meaning has one encoding.
    pub(crate) fn without_defaults(self) -> Self {
        Self {
            service: self.service.filter(|service| !service.is_default()),
            owners: self.owners.filter(|owners| !owners),
            waits_on_restart: self.waits_on_restart.filter(|&waits| waits),
            standbys: self.standbys.filter(|&count| count > 0),
            uses: self.uses.filter(|uses| !uses.is_empty()),
            elastic: self.elastic.filter(|&elastic| elastic),
            auto_split: self.auto_split.filter(|&automatic| automatic),
            max_channels: self.max_channels,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn service(&self) -> &Name {
        Name::or_default(&self.service)
    }

    pub(crate) fn waits_on_restart(&self) -> bool {
        self.waits_on_restart.unwrap_or(false)
    }

    pub(crate) fn standbys(&self) -> usize {
        self.standbys.unwrap_or(0) as usize
    }

    pub(crate) fn check_standbys(&self) -> Result<(), Error> {
        limits::check("standbys", self.standbys(), limits::STANDBYS_PER_CHANNEL)?;
        if self.standbys() > 0 && !self.has_owners() {
            return Err(Error::invalid(
                "a collection without owners can have no standbys: give it more replicas instead",
            ));
        }
        Ok(())
    }

    pub(crate) fn has_owners(&self) -> bool {
        self.owners.unwrap_or(true)
    }

    pub(crate) fn is_elastic(&self) -> bool {
        self.elastic.unwrap_or(false)
    }

    pub(crate) fn auto_split(&self) -> bool {
        self.auto_split.unwrap_or(false)
    }

    /// For a collection that was created with `roots` channels.
    pub(crate) fn max_channels(&self, roots: u32) -> u32 {
        let default = roots
            .saturating_mul(4)
            .clamp(256, limits::CHANNELS_PER_COLLECTION as u32);
        self.max_channels.unwrap_or(default)
    }

    pub(crate) fn check_elastic(&self, roots: u32) -> Result<(), Error> {
        let most = self.max_channels(roots);
        limits::check(
            "channels in max-channels",
            most as usize,
            limits::CHANNELS_PER_COLLECTION,
        )?;
        let problem = if most < roots {
            format!(
                "max-channels is {most}, and the collection never has fewer than {roots}: use at least that"
            )
        } else if self.auto_split() && !self.is_elastic() {
            "auto-split needs an elastic collection: set elastic too".to_owned()
        } else if self.is_elastic() && !self.has_owners() {
            "a collection without owners can't be elastic, since it has only segments to serve"
                .to_owned()
        } else {
            return Ok(());
        };
        Err(Error::invalid(problem))
    }
}

/// For `#[cbor(with = "properties::optional", has_nil)]`. Empty properties are omitted, so that the record or command
/// is encoded as in release 1.
pub(crate) mod optional {
    use minicbor::decode::{self, Decoder};
    use minicbor::encode::{self, Encoder};

    use super::Properties;

    pub(crate) fn encode<C, W: encode::Write>(
        properties: &Properties,
        e: &mut Encoder<W>,
        ctx: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        e.encode_with(properties, ctx)?.ok()
    }

    pub(crate) fn decode<C>(d: &mut Decoder<'_>, ctx: &mut C) -> Result<Properties, decode::Error> {
        d.decode_with::<C, Option<Properties>>(ctx)
            .map(Option::unwrap_or_default)
    }

    pub(crate) fn nil() -> Option<Properties> {
        Some(Properties::default())
    }

    pub(crate) fn is_nil(properties: &Properties) -> bool {
        properties.is_empty()
    }
}
