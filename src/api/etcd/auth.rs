//! etcd's Auth service. Its clients can only get a token by logging in, so the password is the access token, and is
//! returned as it is.

use tonic::{Request, Response, Status};

use super::Keyspace;
use crate::api::errors::RpcResult;
use crate::api::security::CredentialStore;
use crate::wire::etcd::pb;
use crate::wire::etcd::pb::auth_server::{Auth, AuthServer};

pub(crate) struct Login {
    keyspace: Keyspace,
    credentials: CredentialStore,
}

impl Keyspace {
    pub(crate) fn auth_service(&self, credentials: CredentialStore) -> AuthServer<Login> {
        AuthServer::new(Login {
            keyspace: self.clone(),
            credentials,
        })
    }
}

#[tonic::async_trait]
impl Auth for Login {
    async fn authenticate(
        &self,
        request: Request<pb::AuthenticateRequest>,
    ) -> RpcResult<pb::AuthenticateResponse> {
        let token = request.into_inner().password;
        // The texts are etcd's. On the first, its clients carry on without a token.
        if !self.credentials.authenticates() {
            return Err(Status::failed_precondition(
                "etcdserver: authentication is not enabled",
            ));
        }
        if self.credentials.of_token(token.as_bytes()).is_none() {
            return Err(Status::invalid_argument(
                "etcdserver: authentication failed, invalid user ID or password",
            ));
        }
        let header = self.keyspace.header(self.keyspace.revision());
        Ok(Response::new(pb::AuthenticateResponse { header, token }))
    }

    async fn auth_status(
        &self,
        _: Request<pb::AuthStatusRequest>,
    ) -> RpcResult<pb::AuthStatusResponse> {
        Ok(Response::new(pb::AuthStatusResponse {
            header: self.keyspace.header(self.keyspace.revision()),
            enabled: self.credentials.authenticates(),
        }))
    }
}
