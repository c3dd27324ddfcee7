//! The health routes, and gRPC's health and reflection services.

use prost::Message;
use tonic::Code;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;

use crate::harness::*;

fn check(caller: &RawClient, service: &str) -> Result<ServingStatus, Code> {
    let request = HealthCheckRequest {
        service: service.into(),
    };
    let response = caller
        .call("/grpc.health.v1.Health/Check", &request.encode_to_vec())
        .unwrap();
    match response.code() {
        Code::Ok => Ok(HealthCheckResponse::decode(&response.body[5..])
            .unwrap()
            .status()),
        code => Err(code),
    }
}

#[test]
fn a_member_without_a_quorum_is_alive_and_not_ready() {
    let cluster = Cluster::start(2);
    let caller = cluster.http("m1");
    let status = |path| caller.get(path).unwrap().status;
    until("readiness", || {
        status("/readyz") == 200 && check(&caller, "") == Ok(ServingStatus::Serving)
    });
    assert_eq!(check(&caller, "no.Such"), Err(Code::NotFound));

    cluster.kill("m2");
    until("readiness to fail", || status("/readyz") == 503);
    assert_eq!(status("/healthz"), 200);
    assert_eq!(
        check(&caller, "shardwright.v1.Placement"),
        Ok(ServingStatus::NotServing)
    );
    assert!(caller.page("/metrics").contains("\nshardwright_ready 0\n"));
    let data: serde_json::Value = serde_json::from_str(&caller.page("/dashboard/data")).unwrap();
    assert!(
        data["trouble"].is_string() && data["status"]["leader"].is_null(),
        "{data}"
    );

    cluster.restart("m2");
    until("readiness again", || status("/readyz") == 200);
}

#[test]
fn reflection_lists_the_services_and_describes_them_in_both_versions() {
    let cluster = Cluster::start(1);
    let caller = cluster.http("m1");
    for version in ["v1", "v1alpha"] {
        let ask = |request| {
            let path = format!("/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo");
            let request = ServerReflectionRequest {
                host: String::new(),
                message_request: Some(request),
            };
            caller.call(&path, &request.encode_to_vec()).unwrap().text()
        };
        let services = ask(MessageRequest::ListServices(String::new()));
        for service in [
            "shardwright.v1.Workers",
            "etcdserverpb.KV",
            "grpc.health.v1.Health",
        ] {
            assert!(services.contains(service), "{services}");
        }
        let file = ask(MessageRequest::FileContainingSymbol(
            "shardwright.v1.Workers".into(),
        ));
        assert!(file.contains("Attach"), "{file}");
    }
}
