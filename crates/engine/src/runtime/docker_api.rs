//! The connection to a Docker engine, and the removal of a container, which a lease needs too.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use bollard::Docker;
use bollard::errors::Error;
use bollard::query_parameters::RemoveContainerOptionsBuilder;
use nix::unistd::{AccessFlags, access};
use reprolab_core::util::digest;
use serde_json::Value;

const USUAL_SOCKET: &str = "/var/run/docker.sock";

/// The engine that the `docker` command would use, or else a socket of Docker's or Podman's. None
/// for the usual socket.
pub fn docker_host() -> Option<String> {
    variable("DOCKER_HOST").or_else(host_of_context).or_else(other_socket)
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn host_of_context() -> Option<String> {
    let folder = variable("DOCKER_CONFIG").map(PathBuf::from);
    let folder = folder.or_else(|| Some(std::env::home_dir()?.join(".docker")))?;
    let text_in = |file: &str, pointer: &str| {
        let json: Value = serde_json::from_slice(&std::fs::read(folder.join(file)).ok()?).ok()?;
        Some(json.pointer(pointer)?.as_str()?.to_owned())
    };
    let name = variable("DOCKER_CONTEXT").or_else(|| text_in("config.json", "/currentContext"))?;
    let file = format!("contexts/meta/{}/meta.json", digest::of_bytes(&name));
    // A context that can't be read must not lead to another engine.
    let is_usual = name.is_empty() || name == "default";
    let unknown = || format!("the unknown context `{name}`");
    (!is_usual).then(|| text_in(&file, "/Endpoints/docker/Host").unwrap_or_else(unknown))
}

fn other_socket() -> Option<String> {
    let own = variable("XDG_RUNTIME_DIR").into_iter().flat_map(|folder| {
        ["docker.sock", "podman/podman.sock"].map(|name| format!("{folder}/{name}"))
    });
    let mut sockets =
        [USUAL_SOCKET.into()].into_iter().chain(own).chain(["/run/podman/podman.sock".into()]);
    let found = sockets.find(|path| access(&**path, AccessFlags::W_OK).is_ok())?;
    (found != USUAL_SOCKET).then(|| format!("unix://{found}"))
}

pub async fn dial(host: Option<&str>) -> Result<Docker> {
    let usual = format!("unix://{USUAL_SOCKET}");
    let host = host.unwrap_or(&usual);
    let dial = async {
        let api = Docker::connect_with_host(host)?.with_timeout(Duration::from_secs(600));
        anyhow::Ok(tokio::time::timeout(Duration::from_secs(20), api.negotiate_version()).await??)
    };
    // The layers above a socket's error only repeat that the connection failed.
    let shortened = |error: anyhow::Error| match error.root_cause().downcast_ref::<io::Error>() {
        Some(cause) => io::Error::new(cause.kind(), cause.to_string()).into(),
        None => error,
    };
    dial.await.map_err(shortened).with_context(|| format!("no Docker engine answers at {host}"))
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
