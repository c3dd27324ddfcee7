//! The ready-made worker's `Handler`: runs `--hook`, `--prepare-hook` and `--exec`, and applies `--load-delay` and `--fail-loads`.

use std::collections::HashMap;
use std::pin::pin;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use wildmatch::WildMatch;

use super::args::Args;
use super::child::Child;
use super::credentials::CredentialVariables;
use super::environment::Environment;
use super::hook;
use super::loads::LoadsFile;
use super::meter::Meter;
use crate::client::Client;
use crate::model::{Kind, Token};
use crate::worker::{Assignment, Handler, LoadError};

pub(super) struct CommandHandler {
    node: String,
    client: Client,
    credentials: CredentialVariables,
    load_delay: Option<Duration>,
    fail_loads: Option<WildMatch>,
    hook: Option<String>,
    prepare_hook: Option<String>,
    exec: Option<String>,
    ready_timeout: Option<Duration>,
    release_timeout: Option<Duration>,
    meter: Meter,
    loads: Option<LoadsFile>,
    children: Mutex<HashMap<Token, Child>>,
}

impl CommandHandler {
    pub fn new(node: &str, args: &Args, client: &Client, loads: Option<LoadsFile>) -> Self {
        Self {
            node: node.to_owned(),
            client: client.clone(),
            credentials: args.credentials.clone(),
            load_delay: args.load_delay,
            fail_loads: args.fail_loads.as_deref().map(WildMatch::new),
            hook: args.hook.clone(),
            prepare_hook: args.prepare_hook.clone(),
            exec: args.exec.clone(),
            ready_timeout: args.ready_timeout,
            release_timeout: args.release_timeout,
            meter: args.meter(),
            loads,
            children: Mutex::default(),
        }
    }

    fn environment(&self, assignment: &Assignment) -> Environment {
        Environment {
            node: self.node.clone(),
            client: self.client.clone(),
            credentials: self.credentials.clone(),
            assignment: assignment.clone(),
        }
    }

    /// Returns once an owner's child is ready.
    async fn start_child(&self, assignment: &Assignment) -> Result<(), String> {
        let (Some(command), Some(ownership)) = (&self.exec, assignment.ownership()) else {
            return Ok(());
        };
        // Emit `acquired` now, because the child can act as the owner as soon as it starts.
        ownership.announce();
        let (child, startup) = Child::start(
            command.clone(),
            self.ready_timeout.is_some(),
            self.release_timeout,
            self.environment(assignment),
            ownership.clone(),
            self.meter,
        );
        self.children.lock().insert(ownership.token(), child);
        let timeout = self.ready_timeout.unwrap_or_default();
        tokio::select! {
            biased;
            outcome = startup => outcome,
            () = assignment.cancelled() => Err("revoked before the child was ready".into()),
            () = tokio::time::sleep(timeout), if self.ready_timeout.is_some() => {
                Err(format!("the child did not signal readiness within {timeout:?} (--ready-timeout)"))
            }
        }
    }

    async fn run_prepare_hook(
        &self,
        event: &str,
        assignment: &Assignment,
    ) -> Result<(), LoadError> {
        if let Some(command) = &self.prepare_hook {
            let environment = self.environment(assignment);
            hook::run(command, event, &environment, assignment.cancelled()).await?;
        }
        Ok(())
    }

    async fn simulate_load(&self, assignment: &Assignment) -> Result<(), LoadError> {
        if let Some(delay) = self.load_delay
            && tokio::time::timeout(delay, assignment.cancelled())
                .await
                .is_ok()
        {
            return Err("revoked while loading".into());
        }
        let Some(pattern) = &self.fail_loads else {
            return Ok(());
        };
        let collection = &assignment.collection;
        let channel = format!("{collection}/{}", assignment.channel);
        let mut names = vec![assignment.kind.to_string(), collection.clone(), channel];
        if let Some(segment) = &assignment.segment {
            names.extend([segment.clone(), format!("{collection}/{segment}")]);
        }
        match names.iter().find(|name| pattern.matches(name)) {
            Some(name) => Err(format!("{name} matches --fail-loads").into()),
            None => Ok(()),
        }
    }
}

impl Handler for CommandHandler {
    async fn prepare(&self, assignment: &Assignment) -> Result<(), LoadError> {
        self.simulate_load(assignment).await?;
        self.run_prepare_hook("prepare", assignment).await
    }

    async fn catch_up(&self, assignment: &Assignment) -> Result<(), LoadError> {
        self.run_prepare_hook("catch-up", assignment).await
    }

    async fn discard(&self, assignment: &Assignment) {
        if let Err(error) = self.run_prepare_hook("discard", assignment).await {
            let (collection, channel) = (&assignment.collection, assignment.channel);
            tracing::warn!(node = self.node, collection, channel, "{error}");
        }
    }

    async fn load(&self, assignment: &Assignment) -> Result<(), LoadError> {
        if assignment.kind != Kind::Owner {
            self.simulate_load(assignment).await?;
        }
        if let Some(command) = &self.hook {
            let environment = self.environment(assignment);
            hook::run(command, "load", &environment, assignment.cancelled()).await?;
        }
        if let Err(error) = self.start_child(assignment).await {
            // The library does not release a failed load, so stop the child and run the release hook here.
            self.release(assignment).await;
            return Err(error.into());
        }
        if let (Some(loads), Kind::Owner) = (&self.loads, assignment.kind) {
            tokio::spawn(loads.clone().report(assignment.clone()));
        }
        Ok(())
    }

    async fn release(&self, assignment: &Assignment) {
        let child = assignment
            .token
            .and_then(|token| self.children.lock().remove(&token));
        let began = Instant::now();
        if let Some(child) = child {
            child.stop().await;
            if let Some(timeout) = self
                .release_timeout
                .filter(|&timeout| began.elapsed() >= timeout)
            {
                let (collection, channel) = (&assignment.collection, assignment.channel);
                tracing::warn!(
                    node = self.node,
                    collection,
                    channel,
                    "the child was killed, {timeout:?} after SIGTERM (--release-timeout)"
                );
            }
        }
        let Some(command) = &self.hook else { return };
        let (environment, never) = (self.environment(assignment), std::future::pending());
        let mut running = pin!(hook::run(command, "release", &environment, never));
        // The library keeps an ownership until the end that it has told, which can be a lease away. No hook is told one.
        let result = match self.release_timeout.zip(assignment.ownership()) {
            Some((timeout, ownership)) => {
                let left = timeout.saturating_sub(began.elapsed());
                match tokio::time::timeout(left, &mut running).await {
                    Ok(result) => result,
                    Err(_) => {
                        ownership.end_release();
                        running.await
                    }
                }
            }
            None => running.await,
        };
        if let Err(error) = result {
            let (collection, channel) = (&assignment.collection, assignment.channel);
            tracing::warn!(node = self.node, collection, channel, "{error}");
        }
    }
}
