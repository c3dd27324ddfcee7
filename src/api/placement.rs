//! The gRPC service `Placement`: changes to placement, and reads of it.

use futures::future::BoxFuture;
use tonic::{Request, Response};

use super::audit::Requester;
use super::blocking::run_blocking;
use super::errors::RpcResult;
use super::security::scope_of;
use super::{Api, views};
use crate::model::CollectionName;
use crate::model::change::NodeAction;
use crate::wire::v1::{self as pb, placement_server::Placement};
use crate::wire::{ChangeRequest, Pages};

impl Api {
    async fn changed(&self, request: Request<impl ChangeRequest>) -> RpcResult<pb::Changed> {
        let (scope, by) = (scope_of(&request), Requester::of(&request));
        let (options, change) = self.admitted(request)?.into_change()?;
        Ok(Response::new(
            Box::pin(self.change(options, change, scope, by)).await?,
        ))
    }
}

/// Defines the methods that decode their request into a `Change` and propose it. `async_trait` does not look inside
/// macros, so the signature is written as it would expand it.
macro_rules! change_methods {
    ($($method:ident($request:ident $(, $action:expr)?),)*) => {$(
        fn $method<'a, 'f>(&'a self, request: Request<pb::$request>) -> BoxFuture<'f, RpcResult<pb::Changed>>
        where
            'a: 'f,
            Self: 'f,
        {
            Box::pin(self.changed(request$(.map(|node| (node, $action)))?))
        }
    )*};
}

#[tonic::async_trait]
impl Placement for Api {
    type ListNodesStream = Pages<pb::NodePage>;
    type ListGroupsStream = Pages<pb::GroupPage>;
    type ListDatabasesStream = Pages<pb::DatabasePage>;
    type ListCollectionsStream = Pages<pb::CollectionPage>;
    type ListChannelsStream = Pages<pb::ChannelPage>;
    type ListSegmentsStream = Pages<pb::SegmentPage>;
    type ListAssignmentsStream = Pages<pb::AssignmentPage>;
    type GetRoutesStream = Pages<pb::RoutesUpdate>;
    type ListEventsStream = Pages<pb::EventPage>;
    type ListHistoryStream = Pages<pb::HistoryPage>;
    type ListAssignmentsAtStream = Pages<pb::AssignmentPage>;

    change_methods! {
        create_database(CreateDatabaseRequest),
        alter_database(AlterDatabaseRequest),
        drop_database(DropDatabaseRequest),
        create_collection(CreateCollectionRequest),
        load_collection(LoadCollectionRequest),
        alter_collection(AlterCollectionRequest),
        release_collection(ReleaseCollectionRequest),
        drop_collection(DropCollectionRequest),
        edit_segments(EditSegmentsRequest),
        transfer_replicas(TransferReplicasRequest),
        set_group(SetGroupRequest),
        drop_group(DropGroupRequest),
        transfer_nodes(TransferNodesRequest),
        label_node(LabelNodeRequest),
        permit_nodes(PermitNodesRequest),
        unpermit_nodes(UnpermitNodesRequest),
        set_service(SetServiceRequest),
        move_assignments(MoveAssignmentsRequest),
        unpin(UnpinRequest),
        set_checkpoint(SetCheckpointRequest),
        split_channel(SplitChannelRequest),
        merge_channels(MergeChannelsRequest),
        cancel_resize(CancelResizeRequest),
        reshard_collection(ReshardCollectionRequest),
        pause_balance(PauseBalanceRequest),
        resume_balance(ResumeBalanceRequest),
        set_checker(SetCheckerRequest),
        set_config(SetConfigRequest),
        apply(ApplyRequest),
        drain_node(NodeRequest, NodeAction::Drain),
        undrain_node(NodeRequest, NodeAction::Undrain),
        cordon_node(NodeRequest, NodeAction::Cordon),
        uncordon_node(NodeRequest, NodeAction::Uncordon),
        remove_node(NodeRequest, NodeAction::Remove),
    }

    async fn commit(&self, request: Request<pb::CommitRequest>) -> RpcResult<pb::Committed> {
        let (scope, request) = (scope_of(&request), self.admitted(request)?);
        Ok(Response::new(
            self.commit_version(request, None, scope).await?,
        ))
    }

    async fn commit_if(&self, request: Request<pb::CommitIfRequest>) -> RpcResult<pb::Committed> {
        let (scope, request) = (scope_of(&request), self.admitted(request)?);
        let (commit, expected) = (request.commit.unwrap_or_default(), request.expected_version);
        Ok(Response::new(
            self.commit_version(commit, Some(expected), scope).await?,
        ))
    }

    async fn report_usage(
        &self,
        request: Request<pb::ReportUsageRequest>,
    ) -> RpcResult<pb::UsageReported> {
        self.admit(&request)?;
        Ok(Response::new(self.usage_reported(request).await?))
    }

    async fn get_checkpoint(
        &self,
        request: Request<pb::GetCheckpointRequest>,
    ) -> RpcResult<pb::Checkpoint> {
        let request = self.admitted(request)?;
        let (name, (placement, _)) = (request.collection.parse()?, self.current().await?);
        let collection = placement.collection_named(&name)?;
        collection.check_channel(request.channel)?;
        let mark = collection.latest_version(request.channel);
        Ok(Response::new(pb::Checkpoint {
            data: mark.checkpoint,
            version: mark.version,
        }))
    }

    async fn list_nodes(
        &self,
        request: Request<pb::ListNodesRequest>,
    ) -> RpcResult<Pages<pb::NodePage>> {
        self.admit(&request)?;
        Ok(Response::new(self.nodes(request).await?))
    }

    async fn list_services(
        &self,
        request: Request<pb::ListServicesRequest>,
    ) -> RpcResult<pb::ServiceList> {
        self.admit(&request)?;
        let (placement, _) = self.current().await?;
        let services = run_blocking(move || Ok(views::services(&placement))).await?;
        Ok(Response::new(pb::ServiceList { services }))
    }

    async fn list_groups(
        &self,
        request: Request<pb::ListGroupsRequest>,
    ) -> RpcResult<Pages<pb::GroupPage>> {
        self.admit(&request)?;
        let page = |groups| pb::GroupPage { groups };
        let pages = self.listing(|placement| Ok(views::groups(placement)), page);
        Ok(Response::new(pages.await?))
    }

    async fn list_databases(
        &self,
        request: Request<pb::ListDatabasesRequest>,
    ) -> RpcResult<Pages<pb::DatabasePage>> {
        self.admit(&request)?;
        let page = |databases| pb::DatabasePage { databases };
        let pages = self.listing(|placement| Ok(views::databases(placement)), page);
        Ok(Response::new(pages.await?))
    }

    async fn list_collections(
        &self,
        request: Request<pb::ListCollectionsRequest>,
    ) -> RpcResult<Pages<pb::CollectionPage>> {
        self.admit(&request)?;
        let page = |collections| pb::CollectionPage { collections };
        let pages = self.listing(|placement| Ok(views::collections(placement)), page);
        Ok(Response::new(pages.await?))
    }

    async fn get_collection(
        &self,
        request: Request<pb::GetCollectionRequest>,
    ) -> RpcResult<pb::Collection> {
        let name = self.admitted(request)?.name.parse()?;
        let (placement, _) = self.current().await?;
        let collection = run_blocking(move || {
            let collection = placement.collection_named(&name)?;
            Ok(views::collection(&placement, collection))
        });
        Ok(Response::new(collection.await?))
    }

    async fn list_channels(
        &self,
        request: Request<pb::ListChannelsRequest>,
    ) -> RpcResult<Pages<pb::ChannelPage>> {
        self.admit(&request)?;
        Ok(Response::new(self.channels(request).await?))
    }

    async fn list_segments(
        &self,
        request: Request<pb::ListSegmentsRequest>,
    ) -> RpcResult<Pages<pb::SegmentPage>> {
        let name: CollectionName = self.admitted(request)?.collection.parse()?;
        let page = |segments| pb::SegmentPage { segments };
        let pages = self.listing(move |placement| views::segments(placement, &name), page);
        Ok(Response::new(pages.await?))
    }

    async fn list_replicas(
        &self,
        request: Request<pb::ListReplicasRequest>,
    ) -> RpcResult<pb::ReplicaList> {
        let name = self.admitted(request)?.collection.parse()?;
        let (placement, _) = self.current().await?;
        let replicas = run_blocking(move || views::replicas(&placement, &name)).await?;
        Ok(Response::new(pb::ReplicaList { replicas }))
    }

    async fn list_assignments(
        &self,
        request: Request<pb::ListAssignmentsRequest>,
    ) -> RpcResult<Pages<pb::AssignmentPage>> {
        let request = self.admitted(request)?;
        Ok(Response::new(self.assignments(request).await?))
    }

    async fn list_checkers(
        &self,
        request: Request<pb::ListCheckersRequest>,
    ) -> RpcResult<pb::CheckerList> {
        self.admit(&request)?;
        Ok(Response::new(views::checkers(&self.current().await?.0)))
    }

    async fn get_config(&self, request: Request<pb::GetConfigRequest>) -> RpcResult<pb::Config> {
        self.admit(&request)?;
        Ok(Response::new(views::config(&self.current().await?.0)))
    }

    async fn get_routes(
        &self,
        request: Request<pb::GetRoutesRequest>,
    ) -> RpcResult<Pages<pb::RoutesUpdate>> {
        Ok(Response::new(self.routes(self.admitted(request)?).await?))
    }

    async fn list_events(
        &self,
        request: Request<pb::ListEventsRequest>,
    ) -> RpcResult<Pages<pb::EventPage>> {
        Ok(Response::new(self.events(self.admitted(request)?).await?))
    }

    async fn list_history(
        &self,
        request: Request<pb::ListHistoryRequest>,
    ) -> RpcResult<Pages<pb::HistoryPage>> {
        Ok(Response::new(self.history(request).await?))
    }

    async fn list_assignments_at(
        &self,
        request: Request<pb::ListAssignmentsAtRequest>,
    ) -> RpcResult<Pages<pb::AssignmentPage>> {
        Ok(Response::new(self.assignments_at(request).await?))
    }

    async fn wait(&self, request: Request<pb::WaitRequest>) -> RpcResult<pb::Progress> {
        self.admit(&request)?;
        Ok(Response::new(self.progress(request).await?))
    }

    async fn explain_loss(&self, request: Request<pb::ExplainLossRequest>) -> RpcResult<pb::Loss> {
        self.admit(&request)?;
        Ok(Response::new(self.loss(request).await?))
    }

    async fn explain(&self, request: Request<pb::ExplainRequest>) -> RpcResult<pb::Explanation> {
        self.admit(&request)?;
        Ok(Response::new(self.explanation(request).await?))
    }
}
