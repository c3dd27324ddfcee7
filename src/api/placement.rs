//! The service `Placement`.

use tonic::{Request, Response, Status};

use super::handle::aside;
use super::{Api, views};
use crate::model::CollectionName;
use crate::model::change::NodeAction;
use crate::wire::v1::{self as pb, placement_server::Placement};
use crate::wire::{ChangeRequest, Pages};

pub(super) type Answer<T> = Result<Response<T>, Status>;

impl Api {
    async fn changed(&self, request: Request<impl ChangeRequest>) -> Answer<pb::Changed> {
        let (options, change) = self.admitted(request)?.into_change()?;
        Ok(Response::new(Box::pin(self.change(options, change)).await?))
    }
}

#[tonic::async_trait]
impl Placement for Api {
    type ListNodesStream = Pages<pb::NodePage>;
    type ListGroupsStream = Pages<pb::GroupPage>;
    type ListDatabasesStream = Pages<pb::DatabasePage>;
    type ListCollectionsStream = Pages<pb::CollectionPage>;
    type ListSegmentsStream = Pages<pb::SegmentPage>;
    type ListAssignmentsStream = Pages<pb::AssignmentPage>;
    type GetRoutesStream = Pages<pb::RoutesUpdate>;
    type ListEventsStream = Pages<pb::EventPage>;

    async fn create_database(
        &self,
        request: Request<pb::CreateDatabaseRequest>,
    ) -> Answer<pb::Changed> {
        self.changed(request).await
    }

    async fn alter_database(
        &self,
        request: Request<pb::AlterDatabaseRequest>,
    ) -> Answer<pb::Changed> {
        self.changed(request).await
    }

    async fn drop_database(
        &self,
        request: Request<pb::DropDatabaseRequest>,
    ) -> Answer<pb::Changed> {
        self.changed(request).await
    }

    async fn create_collection(
        &self,
        request: Request<pb::CreateCollectionRequest>,
    ) -> Answer<pb::Changed> {
        self.changed(request).await
    }

    async fn load_collection(
        &self,
        request: Request<pb::LoadCollectionRequest>,
    ) -> Answer<pb::Changed> {
        self.changed(request).await
    }

    async fn alter_collection(
        &self,
        request: Request<pb::AlterCollectionRequest>,
    ) -> Answer<pb::Changed> {
        self.changed(request).await
    }

    async fn release_collection(
        &self,
        request: Request<pb::ReleaseCollectionRequest>,
    ) -> Answer<pb::Changed> {
        self.changed(request).await
    }

    async fn drop_collection(
        &self,
        request: Request<pb::DropCollectionRequest>,
    ) -> Answer<pb::Changed> {
        self.changed(request).await
    }

    async fn edit_segments(
        &self,
        request: Request<pb::EditSegmentsRequest>,
    ) -> Answer<pb::Changed> {
        self.changed(request).await
    }

    async fn transfer_replicas(
        &self,
        request: Request<pb::TransferReplicasRequest>,
    ) -> Answer<pb::Changed> {
        self.changed(request).await
    }

    async fn set_group(&self, request: Request<pb::SetGroupRequest>) -> Answer<pb::Changed> {
        self.changed(request).await
    }

    async fn drop_group(&self, request: Request<pb::DropGroupRequest>) -> Answer<pb::Changed> {
        self.changed(request).await
    }

    async fn transfer_nodes(
        &self,
        request: Request<pb::TransferNodesRequest>,
    ) -> Answer<pb::Changed> {
        self.changed(request).await
    }

    async fn drain_node(&self, request: Request<pb::NodeRequest>) -> Answer<pb::Changed> {
        self.changed(request.map(|node| (node, NodeAction::Drain)))
            .await
    }

    async fn undrain_node(&self, request: Request<pb::NodeRequest>) -> Answer<pb::Changed> {
        self.changed(request.map(|node| (node, NodeAction::Undrain)))
            .await
    }

    async fn cordon_node(&self, request: Request<pb::NodeRequest>) -> Answer<pb::Changed> {
        self.changed(request.map(|node| (node, NodeAction::Cordon)))
            .await
    }

    async fn uncordon_node(&self, request: Request<pb::NodeRequest>) -> Answer<pb::Changed> {
        self.changed(request.map(|node| (node, NodeAction::Uncordon)))
            .await
    }

    async fn remove_node(&self, request: Request<pb::NodeRequest>) -> Answer<pb::Changed> {
        self.changed(request.map(|node| (node, NodeAction::Remove)))
            .await
    }

    async fn label_node(&self, request: Request<pb::LabelNodeRequest>) -> Answer<pb::Changed> {
        self.changed(request).await
    }

    async fn move_assignments(
        &self,
        request: Request<pb::MoveAssignmentsRequest>,
    ) -> Answer<pb::Changed> {
        self.changed(request).await
    }

    async fn unpin(&self, request: Request<pb::UnpinRequest>) -> Answer<pb::Changed> {
        self.changed(request).await
    }

    async fn pause_balance(
        &self,
        request: Request<pb::PauseBalanceRequest>,
    ) -> Answer<pb::Changed> {
        self.changed(request).await
    }

    async fn resume_balance(
        &self,
        request: Request<pb::ResumeBalanceRequest>,
    ) -> Answer<pb::Changed> {
        self.changed(request).await
    }

    async fn set_checker(&self, request: Request<pb::SetCheckerRequest>) -> Answer<pb::Changed> {
        self.changed(request).await
    }

    async fn set_config(&self, request: Request<pb::SetConfigRequest>) -> Answer<pb::Changed> {
        self.changed(request).await
    }

    async fn apply(&self, request: Request<pb::ApplyRequest>) -> Answer<pb::Changed> {
        self.changed(request).await
    }

    async fn commit(&self, request: Request<pb::CommitRequest>) -> Answer<pb::Committed> {
        Ok(Response::new(
            self.commit_version(self.admitted(request)?).await?,
        ))
    }

    async fn get_checkpoint(
        &self,
        request: Request<pb::GetCheckpointRequest>,
    ) -> Answer<pb::Checkpoint> {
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
    ) -> Answer<Pages<pb::NodePage>> {
        self.admit(&request)?;
        Ok(Response::new(self.nodes(request).await?))
    }

    async fn list_groups(
        &self,
        request: Request<pb::ListGroupsRequest>,
    ) -> Answer<Pages<pb::GroupPage>> {
        self.admit(&request)?;
        let page = |groups| pb::GroupPage { groups };
        Ok(Response::new(
            self.listing(|placement| Ok(views::groups(placement)), page)
                .await?,
        ))
    }

    async fn list_databases(
        &self,
        request: Request<pb::ListDatabasesRequest>,
    ) -> Answer<Pages<pb::DatabasePage>> {
        self.admit(&request)?;
        let page = |databases| pb::DatabasePage { databases };
        Ok(Response::new(
            self.listing(|placement| Ok(views::databases(placement)), page)
                .await?,
        ))
    }

    async fn list_collections(
        &self,
        request: Request<pb::ListCollectionsRequest>,
    ) -> Answer<Pages<pb::CollectionPage>> {
        self.admit(&request)?;
        let page = |collections| pb::CollectionPage { collections };
        Ok(Response::new(
            self.listing(|placement| Ok(views::collections(placement)), page)
                .await?,
        ))
    }

    async fn get_collection(
        &self,
        request: Request<pb::GetCollectionRequest>,
    ) -> Answer<pb::Collection> {
        let name = self.admitted(request)?.name.parse()?;
        let (placement, _) = self.current().await?;
        let collection = aside(move || {
            Ok(views::collection(
                &placement,
                placement.collection_named(&name)?,
            ))
        });
        Ok(Response::new(collection.await?))
    }

    async fn list_segments(
        &self,
        request: Request<pb::ListSegmentsRequest>,
    ) -> Answer<Pages<pb::SegmentPage>> {
        let name: CollectionName = self.admitted(request)?.collection.parse()?;
        let page = |segments| pb::SegmentPage { segments };
        Ok(Response::new(
            self.listing(move |placement| views::segments(placement, &name), page)
                .await?,
        ))
    }

    async fn list_replicas(
        &self,
        request: Request<pb::ListReplicasRequest>,
    ) -> Answer<pb::ReplicaList> {
        let name = self.admitted(request)?.collection.parse()?;
        let (placement, _) = self.current().await?;
        let replicas = aside(move || views::replicas(&placement, &name)).await?;
        Ok(Response::new(pb::ReplicaList { replicas }))
    }

    async fn list_assignments(
        &self,
        request: Request<pb::ListAssignmentsRequest>,
    ) -> Answer<Pages<pb::AssignmentPage>> {
        Ok(Response::new(
            self.assignments(self.admitted(request)?).await?,
        ))
    }

    async fn list_checkers(
        &self,
        request: Request<pb::ListCheckersRequest>,
    ) -> Answer<pb::CheckerList> {
        self.admit(&request)?;
        Ok(Response::new(views::checkers(&self.current().await?.0)))
    }

    async fn get_config(&self, request: Request<pb::GetConfigRequest>) -> Answer<pb::Config> {
        self.admit(&request)?;
        Ok(Response::new(views::config(&self.current().await?.0)))
    }

    async fn get_routes(
        &self,
        request: Request<pb::GetRoutesRequest>,
    ) -> Answer<Pages<pb::RoutesUpdate>> {
        Ok(Response::new(self.routes(self.admitted(request)?).await?))
    }

    async fn list_events(
        &self,
        request: Request<pb::ListEventsRequest>,
    ) -> Answer<Pages<pb::EventPage>> {
        Ok(Response::new(self.events(self.admitted(request)?).await?))
    }

    async fn wait(&self, request: Request<pb::WaitRequest>) -> Answer<pb::Progress> {
        self.admit(&request)?;
        Ok(Response::new(self.progress(request).await?))
    }

    async fn explain(&self, request: Request<pb::ExplainRequest>) -> Answer<pb::Explanation> {
        self.admit(&request)?;
        Ok(Response::new(self.explanation(request).await?))
    }
}
