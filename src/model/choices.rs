//! The options that users choose by name: balancers and checkers.

use minicbor::{Decode, Encode};

use super::Error;

/// Declares an enum from each variant's stored number and its name for users.
macro_rules! choices {
    ($(#[$doc:meta])* $name:ident as $what:literal { $($number:tt $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
        #[cbor(index_only)]
        pub(crate) enum $name {
            $(#[n($number)] $variant,)*
        }

        impl $name {
            pub(crate) const ALL: [Self; [$($text),*].len()] = [$(Self::$variant),*];

            pub(crate) fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }

            pub(crate) fn parse(text: &str) -> Result<Self, Error> {
                let choice = Self::ALL.into_iter().find(|choice| choice.name() == text);
                choice.ok_or_else(|| {
                    let names = Self::ALL.map(Self::name).join(", ");
                    Error::invalid(format!("no {} {text:?}: use one of {names}", $what))
                })
            }
        }
    };
}

choices! {
    /// How the planner weighs assignments when it balances.
    Balancer as "balancer" {
        0 Score = "score",
        1 RowCount = "row-count",
        2 RoundRobin = "round-robin",
        3 MultiTarget = "multi-target",
        4 ChannelLevel = "channel-level",
    }
}

choices! {
    /// A part of the planner that an operator can turn off.
    Checker as "checker" {
        0 Node = "node",
        1 Group = "group",
        2 Replica = "replica",
        3 Channel = "channel",
        4 Segment = "segment",
        5 Route = "route",
        6 Balance = "balance",
    }
}
