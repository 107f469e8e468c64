//! The connection to a Docker engine, and the removal of a container, which a lease needs too.

use std::time::Duration;

use anyhow::{Context, Result};
use bollard::Docker;
use bollard::errors::Error;
use bollard::query_parameters::RemoveContainerOptionsBuilder;

pub fn docker_host() -> Option<String> {
    std::env::var("DOCKER_HOST").ok().filter(|host| !host.is_empty())
}

pub async fn dial(host: Option<&str>) -> Result<Docker> {
    let host = host.unwrap_or("unix:///var/run/docker.sock");
    let dial = async {
        let api = Docker::connect_with_host(host)?.with_timeout(Duration::from_secs(600));
        anyhow::Ok(tokio::time::timeout(Duration::from_secs(20), api.negotiate_version()).await??)
    };
    dial.await.with_context(|| format!("no Docker engine answers at {host}"))
}

pub fn has_status(error: &Error, status: u16) -> bool {
    matches!(error, Error::DockerResponseServerError { status_code, .. } if *status_code == status)
}

pub async fn remove_container(host: Option<&str>, name: &str) -> Result<()> {
    let api = dial(host).await?;
    let remove = async || {
        api.remove_container(
            name,
            Some(RemoveContainerOptionsBuilder::new().force(true).v(true).build()),
        )
        .await
    };
    let mut removed = remove().await;
    for _ in 0..100 {
        // Its removal is already under way.
        if !removed.as_ref().is_err_and(|error| has_status(error, 409)) {
            break;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
        removed = remove().await;
    }
    removed
        .or_else(|error| if has_status(&error, 404) { Ok(()) } else { Err(error) })
        .with_context(|| format!("can't remove the container {name}"))
}
