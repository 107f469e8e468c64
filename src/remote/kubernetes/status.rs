//! What a pod's status says about the work in it.

use reprolab_core::error::LabError;
use serde_json::Value;

const PULL_FAILURES: [&str; 4] =
    ["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"];

/// As the API gives it. Null before the Job has made one.
#[derive(Clone, Default)]
pub struct PodStatus(pub Value);

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Its reason, and its message if it has one.
fn why(state: &Value) -> String {
    let parts = [text(&state["reason"]), text(&state["message"]).trim()];
    Vec::from_iter(parts.into_iter().filter(|it| !it.is_empty())).join(": ")
}

impl PodStatus {
    /// Empty while there is no pod.
    pub fn name(&self) -> &str {
        text(&self.0["metadata"]["name"])
    }

    /// Empty while it has none.
    pub fn node(&self) -> &str {
        text(&self.0["spec"]["nodeName"])
    }

    fn find(&self, lists: &[&str], key: &str, wanted: &str) -> &Value {
        let mut all = lists.iter().flat_map(|list| self.0["status"][list].as_array()).flatten();
        all.find(|item| item[key] == wanted).unwrap_or(&Value::Null)
    }

    fn condition(&self, kind: &str) -> &Value {
        self.find(&["conditions"], "type", kind)
    }

    fn container(&self, name: &str) -> &Value {
        self.find(&["initContainerStatuses", "containerStatuses"], "name", name)
    }

    pub fn is_running(&self, container: &str) -> bool {
        self.container(container)["state"]["running"].is_object()
    }

    pub fn image_id(&self, container: &str) -> &str {
        text(&self.container(container)["imageID"])
    }

    pub fn ran_out_of_memory(&self, container: &str) -> bool {
        self.container(container)["state"]["terminated"]["reason"] == "OOMKilled"
    }

    /// Whether nothing more will be said of why the container ended.
    pub fn has_settled(&self, container: &str) -> bool {
        self.container(container)["state"]["terminated"]["exitCode"] == 0
            || self.0["status"]["phase"] == "Failed"
    }

    /// Why no node has taken it yet.
    pub fn unschedulable(&self) -> Option<&str> {
        let scheduled = self.condition("PodScheduled");
        (scheduled["status"] == "False").then(|| text(&scheduled["message"]))
    }

    /// Why the container will not start.
    pub fn failure_to_start(&self, container: &str) -> Option<LabError> {
        let state = &self.container(container)["state"];
        let (waiting, ended) = (&state["waiting"], &state["terminated"]);
        let (problem, remedy) = match text(&waiting["reason"]) {
            reason if PULL_FAILURES.contains(&reason) => (
                format!("the image can't be pulled ({})", why(waiting)),
                "pass --k8s-image with one that the cluster can pull",
            ),
            reason if reason.ends_with("Error") => (
                format!("the container can't be made ({})", why(waiting)),
                "check the names given to --k8s-secret and --k8s-cache",
            ),
            _ if ended.is_object() || self.0["status"]["phase"] == "Failed" => {
                let state = if ended.is_object() { ended } else { &self.0["status"] };
                (
                    format!("the pod ended before reprolab started in it ({})", why(state)),
                    "the image needs `sh` and coreutils, and limits.memory_max must leave room for them",
                )
            }
            _ => return None,
        };
        Some(LabError::new(problem, remedy))
    }

    /// What the cluster has done to the pod, or has begun to.
    pub fn disruption(&self) -> Option<String> {
        let (status, node) = (&self.0["status"], self.node());
        let target = self.condition("DisruptionTarget");
        // Only the controller that watches nodes makes these two disagree.
        let is_cut_off = self.condition("Ready")["status"] == "False"
            && self.condition("ContainersReady")["status"] == "True";
        let is_for_its_node =
            ["DeletionByTaintManager", "DeletionByPodGC"].contains(&text(&target["reason"]));
        Some(match () {
            () if status["reason"] == "Evicted" => {
                format!("the pod was evicted ({})", text(&status["message"]).trim())
            }
            () if is_for_its_node => {
                format!("the node {node} was lost or tainted ({})", why(target))
            }
            () if target["status"] == "True" => format!("the pod was evicted ({})", why(target)),
            () if is_cut_off => format!("the node {node} was lost"),
            () if self.0["metadata"]["deletionTimestamp"].is_string() => {
                "the pod was deleted".into()
            }
            () if status["reason"].is_string() => {
                format!("the node {node} ended the pod ({})", why(status))
            }
            () => return None,
        })
    }
}
