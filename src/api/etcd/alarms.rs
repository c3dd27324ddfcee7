//! etcd's alarms. Here they follow from the state, so each ends when its cause does.

use tonic::Status;

use super::Keyspace;
use crate::model::kv::limits;
use crate::wire::etcd::pb::alarm_request::AlarmAction;
use crate::wire::etcd::pb::{AlarmMember, AlarmRequest, AlarmType};

impl Keyspace {
    /// The alarms of this member.
    pub(super) fn alarms(&self) -> Vec<AlarmMember> {
        let full = self.consensus.read(|state, _| {
            let quota = state.placement.meta.settings.kv_quota;
            let room = quota.saturating_sub(state.kv.live_bytes());
            room <= (quota / 10).min(limits::REQUEST_BYTES as u64)
        });
        let differs = self.consensus.metrics().digest_mismatch;
        [(AlarmType::Nospace, full), (AlarmType::Corrupt, differs)]
            .into_iter()
            .filter(|(_, raised)| *raised)
            .map(|(alarm, _)| AlarmMember {
                member_id: self.consensus.raft_id(),
                alarm: alarm.into(),
            })
            .collect()
    }

    /// The alarms that `request` lists. Disarming succeeds only if there is nothing to disarm.
    pub(super) fn serve_alarm(&self, request: AlarmRequest) -> Result<Vec<AlarmMember>, Status> {
        let mut alarms = self.alarms();
        alarms.retain(|raised| request.alarm == 0 || raised.alarm == request.alarm);
        let first = alarms.first().map(AlarmMember::alarm);
        match (AlarmAction::try_from(request.action), first) {
            (Ok(AlarmAction::Get), _) | (Ok(AlarmAction::Deactivate), None) => Ok(alarms),
            (Ok(AlarmAction::Deactivate), Some(AlarmType::Nospace)) => {
                Err(Status::failed_precondition(
                    "the alarm ends when the store has room: delete keys, or raise the setting kv-quota",
                ))
            }
            (Ok(AlarmAction::Deactivate), Some(_)) => Err(Status::failed_precondition(
                "members have different states: see \"The digest alarm\" in the runbook",
            )),
            _ => Err(Status::unimplemented(
                "alarms follow from the state of a member, and cannot be raised by a call",
            )),
        }
    }
}
