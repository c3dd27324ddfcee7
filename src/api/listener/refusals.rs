//! Records, in the history, the calls that would have changed something and were refused for their credential.

use super::rejection::Rejection;
use super::services::{Request, Route, Services};
use crate::api::audit::Requester;
use crate::api::security::rules::TrafficClass;
use crate::api::security::{Access, Credential, Role};
use crate::model::history::{Actor, Attempt};

/// What admission has found out about a caller.
pub(super) fn requester(request: &Request) -> Requester {
    let credential = request.extensions().get::<Credential>();
    Requester {
        actor: request.extensions().get::<Actor>().cloned(),
        service: credential.and_then(|credential| credential.scope.as_ref()?.service.clone()),
    }
}

impl Route {
    /// The role that it needs, if it changes something.
    pub(super) fn changes_as(&self) -> Option<Role> {
        match (self.rule.access, self.rule.class) {
            (Access::AtLeast(role) | Access::Unlimited(role), TrafficClass::Call) => {
                matches!(role, Role::Worker | Role::Admin).then_some(role)
            }
            _ => None,
        }
    }
}

impl Services {
    pub(super) fn record_rejection(&self, request: &Request, rejection: Rejection) {
        use Rejection::{BadToken, Denied, Limited, NoCredential};
        if matches!(rejection, NoCredential | BadToken | Denied { .. } | Limited)
            && let Some(route) = self.find(request.uri().path())
            && route.changes_as().is_some()
        {
            self.record_refusal(route, requester(request), &rejection.text());
        }
        // A client's first call, so one with a wrong token never gets as far as its change.
        if matches!(rejection, BadToken)
            && request.uri().path() == "/shardwright.v1.Cluster/Describe"
            && let Some(auditor) = &self.auditor
        {
            auditor.refused(
                Requester::default(),
                Attempt::new("connect"),
                &rejection.text(),
            );
        }
    }

    /// The request's body has not been read, or may hold values, so the call is known only by its method.
    pub(super) fn record_refusal(&self, route: &Route, by: Requester, why: &str) {
        if let Some(auditor) = &self.auditor {
            auditor.refused(by, Attempt::new(in_words(&route.path)), why);
        }
    }
}

/// `/shardwright.v1.Placement/DrainNode` is "drain node".
fn in_words(path: &str) -> String {
    let mut words = String::new();
    for letter in path.rsplit('/').next().unwrap_or_default().chars() {
        if letter.is_ascii_uppercase() && !words.is_empty() {
            words.push(' ');
        }
        words.push(letter.to_ascii_lowercase());
    }
    words
}
