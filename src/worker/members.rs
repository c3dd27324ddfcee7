//! Which member a node tries next.

use std::collections::VecDeque;

/// The addresses to try, in turn. The one in use is last.
pub(super) struct Members {
    /// What the user gave. They are never forgotten: they may be the only ones that this node can reach.
    seeds: Vec<String>,
    /// Whether the addresses that members advertise are tried too.
    discover: bool,
    order: VecDeque<String>,
}

impl Members {
    pub fn new(seeds: Vec<String>, discover: bool) -> Self {
        Self {
            order: seeds.iter().cloned().collect(),
            seeds,
            discover,
        }
    }

    pub fn next(&mut self) -> &str {
        self.order.rotate_left(self.order.len().min(1));
        self.current()
    }

    pub fn current(&self) -> &str {
        self.order.back().map_or("", String::as_str)
    }

    /// Takes a welcome's list, which has the leader first. When a stream fails, the fault is with the member in use or
    /// with the leader, and any other member will do in both cases, so those two come last.
    pub fn learn(&mut self, members: &[String]) {
        if !self.discover {
            return;
        }
        let try_last = [members.first().cloned(), self.order.back().cloned()];
        self.order.clear();
        for address in self.seeds.iter().chain(members) {
            if !self.order.contains(address) {
                self.order.push_back(address.clone());
            }
        }
        for last in try_last.into_iter().flatten() {
            self.order.retain(|address| *address != last);
            self.order.push_back(last);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_seed_is_enough_and_the_last_member_and_leader_are_tried_last() {
        let mut members = Members::new(vec!["b".into()], true);
        assert_eq!(members.next(), "b");
        members.learn(&["a".into(), "b".into(), "c".into()]);
        assert_eq!(
            [(); 4].map(|()| members.next().to_owned()),
            ["c", "a", "b", "c"]
        );
        members.learn(&["d".into(), "c".into()]);
        assert_eq!([(); 3].map(|()| members.next().to_owned()), ["b", "d", "c"]);
    }
}
