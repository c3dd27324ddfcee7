//! The recorder of one entry's events, which placement holds while that entry is applied.

use std::mem::take;
use std::sync::Arc;

use crate::model::history::{Cause, CauseKind, Event, HistoryKind};
use crate::model::{AssignmentId, ClusterVersion, Name};
use crate::state::placement::causes::Causes;
use crate::state::placement::{NodeId, Placement};

/// The part of placement that is neither stored nor compared.
#[derive(Clone, Debug, Default)]
pub(crate) struct Recording {
    /// `None` between entries, and on the copies that the planner and dry runs change.
    pub(super) recorder: Option<Box<Recorder>>,
    /// Release 1 could not read a record of causes, so under version 1 they last only as long as the process.
    unstored: Causes,
}

impl PartialEq for Recording {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Recording {}

#[derive(Clone, Debug)]
pub(super) struct Recorder {
    pub index: u64,
    pub at_ms: u64,
    pub events: Vec<Event>,
    pub causes: Causes,
    /// The cause of the change or the step that is being applied. `None` while a move only takes its course.
    pub cause: Option<Arc<Cause>>,
    /// The assignment that its node has just failed or given up.
    pub fault: Option<(AssignmentId, Arc<Cause>)>,
    /// Under version 1, the node that is losing its assignments. Later versions have `Meta::teardowns`.
    pub losing: Option<NodeId>,
}

impl Recorder {
    /// A cause that lies in this entry.
    pub(super) fn cause(&self, kind: CauseKind) -> Cause {
        Cause::new(kind, self.index, self.at_ms)
    }

    pub(super) fn node_cause(
        &self,
        kind: CauseKind,
        node: &Name,
        detail: Option<&str>,
    ) -> Arc<Cause> {
        Arc::new(Cause {
            node: Some(node.clone()),
            detail: detail.map(str::to_owned),
            ..self.cause(kind)
        })
    }

    /// Adds an event, for the caller to fill in.
    pub(super) fn event(&mut self, kind: HistoryKind, cause: Arc<Cause>) -> &mut Event {
        let seq = self.events.len();
        self.events.push(Event {
            seq: seq as u32,
            ..Event::new(kind, self.index, self.at_ms, cause)
        });
        &mut self.events[seq]
    }
}

impl Placement {
    /// Runs `apply` as the entry at `index`, and returns its result and its events.
    pub(in crate::state) fn recorded<T>(
        &mut self,
        index: u64,
        at_ms: u64,
        apply: impl FnOnce(&mut Self) -> T,
    ) -> (T, Vec<Event>) {
        let version = self.version();
        let causes = take(self.causes_under(version));
        self.recording.recorder = Some(Box::new(Recorder {
            index,
            at_ms,
            events: Vec::new(),
            causes,
            cause: None,
            fault: None,
            losing: None,
        }));
        let result = apply(self);
        let Some(mut recorder) = self.recording.recorder.take() else {
            return (result, Vec::new());
        };
        if self.version() == version {
            *self.causes_under(version) = take(&mut recorder.causes);
        } else {
            // Members that restarted under version 1 remember less than the others, so all begin afresh.
            let cause = recorder.cause(CauseKind::Change);
            let cause = Arc::new(cause.with_detail("cluster upgrade"));
            let event = recorder.event(HistoryKind::Upgraded, cause);
            event.detail = Some(self.version().to_string().into());
        }
        (result, recorder.events)
    }

    fn causes_under(&mut self, version: ClusterVersion) -> &mut Causes {
        match version < ClusterVersion::V2 {
            true => &mut self.recording.unstored,
            false => &mut self.causes,
        }
    }

    /// Runs `note` if an entry is being recorded.
    pub(super) fn note(&mut self, note: impl FnOnce(&Self, &mut Recorder)) {
        if let Some(mut recorder) = self.recording.recorder.take() {
            note(self, &mut recorder);
            self.recording.recorder = Some(recorder);
        }
    }

    /// Call before each fact, so that it does not inherit the cause of the one before.
    pub(in super::super) fn clear_cause(&mut self) {
        if let Some(recorder) = &mut self.recording.recorder {
            (recorder.cause, recorder.fault, recorder.losing) = (None, None, None);
        }
    }

    pub(in super::super) fn note_restore(&mut self) {
        self.note(|_, recorder| {
            recorder.cause = Some(Arc::new(recorder.cause(CauseKind::Restore)))
        });
    }
}
