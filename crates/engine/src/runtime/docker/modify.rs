//! Makes a new image by running something in a container of an existing one.

use anyhow::{Context, Result};
use bollard::models::ContainerConfig;
use bollard::query_parameters::CommitContainerOptionsBuilder;

use super::container::Container;
use super::{DockerRuntime, LABEL, request};
use crate::runtime::{Sandbox, Spec};

impl DockerRuntime {
    /// The runtime in the image `tag`, which is made by `change` unless it exists.
    /// With no tag, the change is only tried.
    pub async fn modified(
        &self,
        tag: Option<&str>,
        spec: &Spec,
        change: impl AsyncFnOnce(&dyn Sandbox) -> Result<()>,
    ) -> Result<Self> {
        if let Some(tag) = tag
            && let Some(image) = self.daemon.claim_image(tag).await?
        {
            return Ok(Self { image, ..self.clone() });
        }
        // An image's own user may not be allowed to change what is installed.
        let own_user = self.own_user().await?;
        let user = own_user.as_ref().map(|_| request::ROOT.to_owned());
        let container = Container::create(&Self { user, ..self.clone() }, spec).await?;
        let mut result = change(&container).await;
        if let (Ok(()), Some(tag)) = (&result, tag) {
            result = self.commit(&container, tag, own_user).await;
        }
        result.and(Box::new(container).destroy().await)?;
        let Some(tag) = tag else { return Ok(self.clone()) };
        let image = self.daemon.find_image(tag).await?.context("the patched image was removed")?;
        Ok(Self { image, ..self.clone() })
    }

    async fn own_user(&self) -> Result<Option<String>> {
        let image = self.daemon.api.inspect_image(&self.image).await?;
        Ok(image.config.and_then(|config| config.user).filter(|user| !user.is_empty()))
    }

    async fn commit(&self, container: &Container, tag: &str, user: Option<String>) -> Result<()> {
        let (repository, tag) = tag.split_once(':').unwrap_or((tag, "latest"));
        let options = CommitContainerOptionsBuilder::new()
            .container(container.name())
            .repo(repository)
            .tag(tag)
            .build();
        let config = ContainerConfig {
            labels: Some([(LABEL.to_owned(), "image".to_owned())].into()),
            user,
            ..ContainerConfig::default()
        };
        self.daemon
            .api
            .commit_container(options, config)
            .await
            .map(drop)
            .context("can't store the patched image")
    }
}
