//! etcd's `Authenticate` call. Its clients can only get a token by logging in, so the password is the access token, and
//! is returned as it is.

use tonic::{Request, Response, Status};

use super::CredentialStore;
use crate::api::errors::RpcResult;
use crate::model::limits;
use crate::wire::etcd::pb::auth_server::{Auth, AuthServer};
use crate::wire::etcd::pb::{AuthenticateRequest, AuthenticateResponse};

pub(crate) struct Login(CredentialStore);

pub(crate) fn etcd_login(credentials: CredentialStore) -> AuthServer<Login> {
    AuthServer::new(Login(credentials)).max_decoding_message_size(limits::OPEN_MESSAGE_BYTES)
}

#[tonic::async_trait]
impl Auth for Login {
    async fn authenticate(
        &self,
        request: Request<AuthenticateRequest>,
    ) -> RpcResult<AuthenticateResponse> {
        let token = request.into_inner().password;
        // The texts are etcd's. On the first, its clients carry on without a token.
        if !self.0.authenticates() {
            return Err(Status::failed_precondition(
                "etcdserver: authentication is not enabled",
            ));
        }
        match self.0.of_token(token.as_bytes()) {
            Some(_) => Ok(Response::new(AuthenticateResponse { token })),
            None => Err(Status::invalid_argument(
                "etcdserver: authentication failed, invalid user ID or password",
            )),
        }
    }
}
