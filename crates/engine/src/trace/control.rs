//! The files through which `watcher.c` is told what to do, and answers.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use reprolab_core::error::LabError;
use reprolab_core::record::trace::{Graph, Node, Pass, Trace};
use reprolab_core::scenario::Env;
use reprolab_core::util::files;
use serde::Deserialize;

const LIBRARY: &str = "reprolab-trace.so";
const LIBRARY_BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/reprolab-trace.so"));
/// No further graph is begun after this many nodes, unless a number of graphs was asked for.
const USUAL_NODES: i64 = 5000;
const MAX_NODES: i64 = 200_000;
const MAX_SAVED_BYTES: i64 = 4 << 30;

/// A folder that engines can reach. The reference's values stay in it for the suspect.
#[derive(Clone, Debug)]
pub struct Control(pub PathBuf);

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    Begin,
    Tokens(u64),
    Node(Node),
    End,
    Obstacle(String),
}

impl Control {
    pub fn prepare(folder: PathBuf) -> Result<Self> {
        ensure!(
            !folder.to_string_lossy().contains([' ', ':']),
            LabError::new(
                "LD_PRELOAD can't name a cache folder with a space or a colon",
                "set REPROLAB_CACHE to another"
            )
        );
        fs::set_permissions(&folder, PermissionsExt::from_mode(0o755))?;
        write_for_all(&folder.join(LIBRARY), LIBRARY_BYTES)?;
        Ok(Self(folder))
    }

    /// Empties what the last pass left, and makes an engine with `env` load the watcher.
    pub fn attach(&self, env: &mut Env, pass: Pass, is_reference: bool) -> Result<()> {
        let values = self.0.join(if pass == Pass::Outputs { "outputs" } else { "values" });
        if is_reference {
            write_for_all(&values, b"")?;
        }
        files::remove(&self.0.join("control"))?;
        write_for_all(&self.0.join("nodes"), b"")?;
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let preloaded =
            [text(&self.0.join(LIBRARY))].into_iter().chain(env.get("LD_PRELOAD").cloned());
        env.insert("LD_PRELOAD".into(), Vec::from_iter(preloaded).join(":"));
        env.insert("REPROLAB_TRACE".into(), text(&self.0));
        env.insert("REPROLAB_TRACE_VALUES".into(), text(&values));
        Ok(())
    }

    /// Watching begins with the next graph. The numbers are those of `struct control`.
    pub fn arm(&self, pass: Pass, is_reference: bool, graphs: Option<u32>) -> Result<()> {
        let [outputs, layers, host, all] = [0, 1, 2, 3];
        let [save, compare, follow] = [0, 1, 2];
        let (watch, action) = match pass {
            Pass::Outputs => (outputs, compare),
            Pass::Layers => (layers, follow),
            Pass::Host => (host, follow),
            Pass::Unfollowed => (all, compare),
            Pass::Nodes => (all, follow),
        };
        let action = if is_reference { save } else { action };
        let (graphs, nodes) = graphs.map_or((i64::MAX, USUAL_NODES), |it| (it.into(), MAX_NODES));
        let fields = [watch, action, graphs, nodes, MAX_SAVED_BYTES, 0, 0, 0, 0];
        let staged = self.0.join("control.new");
        write_for_all(&staged, &fields.map(i64::to_ne_bytes).concat())?;
        Ok(fs::rename(staged, self.0.join("control"))?)
    }

    /// Whether the engine has come to a graph that is no longer watched.
    pub fn is_full(&self) -> bool {
        fs::read(self.0.join("control")).is_ok_and(|bytes| bytes.ends_with(&1i64.to_ne_bytes()))
    }

    pub fn read_into(&self, trace: &mut Trace) -> Result<()> {
        let text = fs::read(self.0.join("nodes")).context("can't read the trace")?;
        // A crash may have torn the last line.
        let lines =
            text.split(|byte| *byte == b'\n').filter_map(|it| serde_json::from_slice(it).ok());
        for line in lines {
            match (line, trace.graphs.last_mut()) {
                (Line::Begin, _) => trace.graphs.push(Graph::default()),
                (Line::Obstacle(why), _) => trace.failure = Some(why),
                (Line::Tokens(hash), Some(graph)) => graph.tokens = Some(hash),
                (Line::End, Some(graph)) => graph.is_whole = true,
                (Line::Node(node), Some(graph))
                    if node.is_output || trace.pass != Pass::Unfollowed =>
                {
                    graph.nodes.push(node)
                }
                _ => {}
            }
        }
        trace.is_cut = self.is_full();
        Ok(())
    }
}

/// An image may run as any user.
fn write_for_all(path: &Path, bytes: &[u8]) -> Result<()> {
    let mode = if path.ends_with(LIBRARY) { 0o644 } else { 0o666 };
    (files::remove(path).and_then(|()| fs::write(path, bytes)))
        .and_then(|()| fs::set_permissions(path, PermissionsExt::from_mode(mode)))
        .with_context(|| format!("can't write {}", path.display()))
}
