//! What a user asked for, in the words of the command line. It never holds a checkpoint, a key or a value.

use std::fmt::{Display, Write};

use minicbor::{Decode, Encode};

use super::cause::one_line;
use crate::model::change::{Change, LoadEdit, Manifest, NodeAction, Selection};
use crate::model::{Amounts, CollectionName, Group, Name, Properties, Setting, Settings};

/// A longer command or error is cut.
const TEXT_BYTES: usize = 400;
/// A list names this many of its items, and counts the rest.
const LISTED: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Attempt {
    #[n(0)]
    pub command: String,
    #[n(1)]
    pub collection: Option<CollectionName>,
    #[n(2)]
    pub channel: Option<u32>,
    #[n(3)]
    pub node: Option<Name>,
    /// If `None`, that of the collection or the node.
    #[n(4)]
    pub service: Option<Name>,
    /// The error, if it was refused.
    #[n(5)]
    pub refusal: Option<String>,
}

impl Attempt {
    pub(crate) fn new(command: impl Display) -> Self {
        Self {
            command: cut(&command.to_string()),
            ..Self::default()
        }
    }

    pub(crate) fn refused(self, error: &str) -> Self {
        let refusal = Some(cut(error));
        Self { refusal, ..self }
    }

    fn within(self, collection: &CollectionName) -> Self {
        let collection = Some(collection.clone());
        Self { collection, ..self }
    }

    fn on_channel(self, channel: u32) -> Self {
        let channel = Some(channel);
        Self { channel, ..self }
    }

    fn on(self, node: Option<&Name>) -> Self {
        let node = node.cloned();
        Self { node, ..self }
    }

    fn of_service(self, service: &Name) -> Self {
        let service = Some(service.clone());
        Self { service, ..self }
    }
}

impl Change {
    #[rustfmt::skip]
    pub(crate) fn attempt(&self) -> Attempt {
        macro_rules! command {
            ($($text:tt)*) => { Attempt::new(format_args!($($text)*)) };
        }
        match self {
            Self::CreateDatabase { name } => command!("database create {name}"),
            Self::AlterDatabase { name, edit } => command!("database alter {name}{}", load_flags(edit)),
            Self::DropDatabase { name } => command!("database drop {name}"),
            Self::CreateCollection { name, channels, properties } => {
                command!("collection create {name} --channels {channels}{}", property_flags(properties))
                    .within(name)
                    .of_service(properties.service())
            }
            Self::LoadCollection { name, edit } => command!("collection load {name}{}", load_flags(edit)).within(name),
            Self::AlterCollection { name, edit, properties } => {
                command!("collection alter {name}{}{}", load_flags(edit), property_flags(properties)).within(name)
            }
            Self::ReleaseCollection { name } => command!("collection release {name}").within(name),
            Self::DropCollection { name } => command!("collection drop {name}").within(name),
            Self::EditSegments { collection, add, drop } => {
                let added = format!("segment add {collection} {}", list(add.iter().map(|segment| &segment.name)));
                let dropped = format!("segment drop {collection} {}", list(drop.iter()));
                match (add.is_empty(), drop.is_empty()) {
                    (_, true) => command!("{added}"),
                    (true, false) => command!("{dropped}"),
                    (false, false) => command!("{added}; {dropped}"),
                }
                .within(collection)
            }
            Self::TransferReplicas { collection, from, to, count } => {
                command!("replica transfer {collection} --from {from} --to {to} --count {count}").within(collection)
            }
            Self::SetGroup { name, group } => command!("group set {name}{}", group_flags(group)),
            Self::DropGroup { name } => command!("group drop {name}"),
            Self::TransferNodes { from, to, count } => command!("group transfer --from {from} --to {to} --count {count}"),
            Self::Node { name, action } => node_command(name, action).on(Some(name)),
            Self::Move { collection, what, from, to } => {
                let to = flag("to", to.as_ref());
                match what {
                    Selection::Owner(n) => command!("move {collection} --channel {n} --from {from}{to}").on_channel(*n),
                    Selection::Reader(n) => command!("move {collection} --channel {n} --reader --from {from}{to}").on_channel(*n),
                    Selection::Segment(id) => command!("move {collection} --segment {id} --from {from}{to}"),
                    Selection::All => command!("move {collection} --all --from {from}{to}"),
                }
                .within(collection)
                .on(Some(from))
            }
            Self::SetCheckpoint { collection, channel, .. } => {
                command!("channel set-checkpoint {collection} {channel}").within(collection).on_channel(*channel)
            }
            Self::SplitChannel { collection, channel } => {
                command!("channel split {collection} {channel}").within(collection).on_channel(*channel)
            }
            Self::MergeChannels { collection, first, second } => {
                command!("channel merge {collection} {first} {second}").within(collection).on_channel(*first)
            }
            Self::CancelResize { collection, channel } => {
                command!("channel cancel {collection} {channel}").within(collection).on_channel(*channel)
            }
            Self::Reshard { collection, channels } => {
                command!("collection reshard {collection} --channels {channels}").within(collection)
            }
            Self::Unpin { collection } => command!("unpin {collection}").within(collection),
            Self::PauseBalance { for_ms } => command!("balance pause{}", flag("for", for_ms.map(duration))),
            Self::ResumeBalance => command!("balance resume"),
            Self::SetChecker { checker, enabled: true } => command!("checker enable {}", checker.name()),
            Self::SetChecker { checker, enabled: false } => command!("checker disable {}", checker.name()),
            Self::Configure { settings } => command!("config set {}", list(settings.iter().map(setting))),
            Self::Apply { manifest } => command!("apply ({})", contents(manifest)),
            Self::Permit { nodes, ttl_ms } => {
                command!("node permit {} --ttl {}", list(nodes.iter()), duration(*ttl_ms)).on(nodes.first())
            }
            Self::Unpermit { nodes } => command!("node unpermit {}", list(nodes.iter())).on(nodes.first()),
            Self::SetService { name, spec } => {
                command!("service set {name}{}", flag("max-unavailable", spec.max_unavailable)).of_service(name)
            }
        }
    }
}

fn node_command(node: &Name, action: &NodeAction) -> Attempt {
    let verb = match action {
        NodeAction::Drain => "drain",
        NodeAction::Undrain => "undrain",
        NodeAction::Cordon => "cordon",
        NodeAction::Uncordon => "uncordon",
        NodeAction::Remove => "remove",
        NodeAction::Label(edits) => {
            let edits = edits.iter().map(|(key, value)| match value {
                Some(value) => quoted(format!("{key}={value}")),
                None => quoted(format!("{key}-")),
            });
            return Attempt::new(format_args!("node label {node} {}", list(edits)));
        }
    };
    Attempt::new(format_args!("node {verb} {node}"))
}

fn flag(name: &str, value: Option<impl Display>) -> String {
    value.map_or_else(String::new, |value| format!(" --{name} {value}"))
}

fn switch(name: &str, on: bool) -> String {
    match on {
        true => format!(" --{name}"),
        false => String::new(),
    }
}

fn load_flags(edit: &LoadEdit) -> String {
    let groups = edit.set.groups.as_deref().map(names);
    switch("inherit", edit.inherit) + &flag("replicas", edit.set.replicas) + &flag("groups", groups)
}

/// The labels come last, since they are the likeliest to be cut.
fn group_flags(group: &Group) -> String {
    let partners = |groups: &[Name]| (!groups.is_empty()).then(|| names(groups));
    let label =
        |(key, value): (&String, &String)| flag("label", Some(quoted(format!("{key}={value}"))));
    [
        flag("requests", Some(group.requests)),
        flag("limits", Some(group.limits)),
        flag("transfer-from", partners(&group.transfer_from)),
        flag("transfer-to", partners(&group.transfer_to)),
        group.labels.iter().map(label).collect::<String>(),
    ]
    .concat()
}

fn uses_flag(uses: &Amounts) -> String {
    let entry = |(name, amount): (&Name, _)| format!("{name}={}", Amounts::to_number(amount));
    match uses.is_empty() {
        true => switch("no-uses", true),
        false => flag(
            "uses",
            Some(Vec::from_iter(uses.iter().map(entry)).join(",")),
        ),
    }
}

fn property_flags(properties: &Properties) -> String {
    let on_restart = |waits| if waits { "wait" } else { "move" };
    [
        flag("service", properties.service.as_ref()),
        switch("no-owners", !properties.has_owners()),
        flag("on-restart", properties.waits_on_restart.map(on_restart)),
        flag("standbys", properties.standbys),
        switch("elastic", properties.elastic == Some(true)),
        switch("no-elastic", properties.elastic == Some(false)),
        switch("auto-split", properties.auto_split == Some(true)),
        switch("no-auto-split", properties.auto_split == Some(false)),
        flag("max-channels", properties.max_channels),
        properties.uses.as_ref().map_or_else(String::new, uses_flag),
    ]
    .concat()
}

/// Its key and its value.
fn setting(setting: &Setting) -> String {
    let mut settings = Settings::default();
    settings.set(setting.clone());
    let mut entries = settings.entries().into_iter();
    let entry = entries.find(|(key, value)| Setting::parse(key, value).as_ref() == Ok(setting));
    entry.map_or_else(String::new, |(key, value)| {
        format!("{key} {}", quoted(value))
    })
}

/// It names no collection, since a reader may be limited to one service. What it changes has events of its own.
fn contents(manifest: &Manifest) -> String {
    format!(
        "settings: {}, groups: {}, databases: {}, collections: {}",
        manifest.settings.len(),
        manifest.groups.len(),
        manifest.databases.len(),
        manifest.collections.len()
    )
}

fn duration(ms: u64) -> String {
    let text = humantime::format_duration(std::time::Duration::from_millis(ms));
    text.to_string().replace(' ', "")
}

fn names(names: &[Name]) -> String {
    quoted(Vec::from_iter(names.iter().map(Name::as_str)).join(","))
}

/// One word of a shell, so that a user's text cannot pass for further flags.
fn quoted(text: String) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.,:/=@%+".contains(c);
    match !text.is_empty() && text.chars().all(is_plain) {
        true => text,
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}

/// One line, which ends in an ellipsis if there was more.
fn cut(text: &str) -> String {
    const ELLIPSIS: &str = "...";
    match text.len() > TEXT_BYTES {
        true => one_line(text, TEXT_BYTES - ELLIPSIS.len()) + ELLIPSIS,
        false => one_line(text, TEXT_BYTES),
    }
}

fn list(items: impl ExactSizeIterator<Item = impl Display>) -> String {
    let more = items.len().saturating_sub(LISTED);
    let mut text = Vec::from_iter(items.take(LISTED).map(|item| item.to_string())).join(" ");
    if more > 0 {
        let _ = write!(text, " and {more} more");
    }
    text
}
