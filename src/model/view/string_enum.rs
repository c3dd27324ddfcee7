//! Declares the enums that appear as strings in JSON and in tables.

macro_rules! string_enum {
    (
        $(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $word:literal,)* }
        // Variants that are added to a released enum follow `Unknown`, so that its discriminant stays the same.
        $(added { $($(#[$added_about:meta])* $added:ident = $added_word:literal,)* })?
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$about])* #[serde(rename = $word)] $variant,)*
            /// One that is newer than this library.
            #[serde(rename = "unknown")]
            Unknown,
            $($($(#[$added_about])* #[serde(rename = $added_word)] $added,)*)?
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $word,)*
                    Self::Unknown => "unknown",
                    $($(Self::$added => $added_word,)*)?
                })
            }
        }
    };
}

pub(super) use string_enum;
