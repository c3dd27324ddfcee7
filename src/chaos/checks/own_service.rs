//! No worker is given anything of another service's collections.

use std::collections::BTreeMap;

use super::verdict::{Check, Checked, violation};
use crate::chaos::history::{Event, History, Process, Text};

pub(crate) const CHECK: Check = Check {
    name: "own-service",
    needs: "assignment in a service other than default",
    run: check,
};

const DEFAULT: &str = "default";

/// The services of a history's workers and collections.
#[derive(Default)]
pub(super) struct Services<'a> {
    workers: BTreeMap<&'a Process, &'a Text>,
    collections: BTreeMap<&'a Text, &'a Text>,
}

impl<'a> Services<'a> {
    pub(super) fn of(history: &'a History) -> Self {
        let mut services = Self::default();
        for entry in history.entries() {
            match &entry.event {
                Event::Runs { process, service } => services.workers.insert(process, service),
                Event::Belongs {
                    collection,
                    service,
                } => services.collections.insert(collection, service),
                _ => None,
            };
        }
        services
    }

    pub(super) fn of_worker(&self, process: &Process) -> &'a str {
        self.workers.get(process).map_or(DEFAULT, |&name| &**name)
    }

    fn of_collection(&self, collection: &Text) -> &'a str {
        self.collections
            .get(collection)
            .map_or(DEFAULT, |&name| &**name)
    }
}

fn check(history: &History) -> Checked {
    let (services, mut cases) = (Services::of(history), 0);
    for entry in history.entries() {
        let Event::Acquired { process, item, .. } = &entry.event else {
            continue;
        };
        let runs = services.of_worker(process);
        let belongs = services.of_collection(&item.channel.collection);
        if runs != belongs {
            let message =
                format!("{process} runs {runs}, and acquired {item}, which belongs to {belongs}");
            return violation(entry.at_ms, message);
        }
        cases += usize::from(runs != DEFAULT);
    }
    Ok(cases)
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;

    #[test]
    fn work_of_another_service_fails_in_either_direction() {
        let runs = || Event::Runs {
            process: process("w1"),
            service: "search".into(),
        };
        let belongs = || Event::Belongs {
            collection: "books".into(),
            service: "search".into(),
        };
        assert_eq!(check(&history_of([runs(), belongs(), reads("w1")])), Ok(1));
        assert_eq!(check(&history_of([reads("w1")])), Ok(0));
        assert!(check(&history_of([runs(), owns("w1", 1)])).is_err());
        assert!(check(&history_of([runs(), belongs(), reads("w2")])).is_err());
    }
}
