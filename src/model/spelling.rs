//! Finds the name that a user probably meant.

/// A name this many edits away, or fewer, is taken for a misspelling.
const MAX_EDITS: usize = 3;

/// The known word that is the fewest edits away from `word`.
pub(crate) fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    known.into_iter().min_by_key(|known| edits(word, known))
}

pub(crate) fn is_misspelling(word: &str, of: &str) -> bool {
    edits(word, of) <= MAX_EDITS.min(of.len() / 2)
}

fn edits(a: &str, b: &str) -> usize {
    strsim::osa_distance(&a.to_lowercase(), &b.to_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_word_is_found_whatever_its_case() {
        assert_eq!(nearest("LEDGRE", ["search", "ledger"]), Some("ledger"));
        assert_eq!(nearest("ledger", []), None);
        assert!(is_misspelling("ledgre", "ledger"));
        assert!(!is_misspelling("web", "api"));
    }
}
