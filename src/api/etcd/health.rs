//! etcd's `/version` and `/health`.

use axum::extract::{Query, State};
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use serde_json::{Value, json};

use super::Keyspace;
use super::maintenance::{ETCD_RELEASE, ETCD_VERSION};

impl Keyspace {
    pub(crate) fn http_routes(&self) -> Router {
        Router::new()
            .route("/version", get(version))
            .route("/health", get(health))
            .with_state(self.clone())
    }

    /// Why this member is unhealthy, in etcd's words.
    async fn trouble(&self, options: &[(String, String)]) -> Option<String> {
        let has = |key: &str, value: &str| options.iter().any(|(k, v)| k == key && v == value);
        let alarms = self.alarms().into_iter();
        let mut alarms = alarms.map(|raised| raised.alarm().as_str_name());
        if let Some(alarm) = alarms.find(|alarm| !has("exclude", alarm)) {
            return Some(format!("ALARM {alarm}"));
        }
        if has("serializable", "true") {
            return None;
        }
        (!self.has_leader() || self.barrier().await.is_err()).then(|| "RAFT NO LEADER".into())
    }
}

async fn version() -> Json<Value> {
    Json(json!({"etcdserver": ETCD_VERSION, "etcdcluster": ETCD_RELEASE, "storage": ETCD_RELEASE}))
}

async fn health(
    State(keyspace): State<Keyspace>,
    Query(options): Query<Vec<(String, String)>>,
) -> (StatusCode, Json<Value>) {
    let (status, healthy, reason) = match keyspace.trouble(&options).await {
        None => (StatusCode::OK, "true", String::new()),
        Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, "false", reason),
    };
    (status, Json(json!({"health": healthy, "reason": reason})))
}
