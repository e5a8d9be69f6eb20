//! The module `live`, with what the cluster and the state hold of it.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::recover::dead_run::kill_at_the_gate;
use crate::support::*;

pub const APPLY: &str = "apply -auto-approve -no-color";
pub const NAMED: &str = "kubernetes_config_map.named[0]";
pub const GENERATED: &str = "kubernetes_config_map.generated[0]";
/// The journal folder, within a lab.
pub const JOURNALS: &str = "home/.local/state/tfleash";

pub type Uids = BTreeSet<String>;

#[derive(Clone)]
pub struct Stack<'a> {
    lab: &'a Lab,
    api: Arc<Api>,
    /// The name of each of its objects begins with this.
    name: String,
    dir: &'static str,
    env: String,
}

impl<'a> Stack<'a> {
    /// In `work`, and not yet initialised.
    pub fn new(lab: &'a Lab) -> Self {
        let api = Api::shared();
        let (name, env) = api.connect(lab, "live");
        lab.write("work/go", "");
        // However slow the machine is, a killed apply has then saved nothing.
        let env = format!("{env} TF_STATE_PERSIST_INTERVAL=3600");
        Self { lab, api, name, dir: "work", env }
    }

    pub fn on_http(lab: &'a Lab, backend: &Backend) -> Self {
        Self::new(lab).init(&backend.config())
    }

    pub fn on_s3(lab: &'a Lab, moto: &Moto) -> Self {
        let bucket = format!("{}/states", moto.url);
        lab.cmd(tool("curl")).args(["-sf", "--noproxy", "*", "-X", "PUT", &bucket]).ok();
        Self::new(lab).with_env(&moto.envs()).init(
            r#"terraform {
              backend "s3" {
                bucket                      = "states"
                key                         = "stack"
                use_lockfile                = true
                use_path_style              = true
                skip_credentials_validation = true
                skip_requesting_account_id  = true
                skip_metadata_api_check     = true
              }
            }"#,
        )
    }

    pub fn init(self, backend_config: &str) -> Self {
        self.lab.write(format!("{}/backend.tf", self.dir), backend_config);
        self.bare("init").ok();
        self
    }

    pub fn with_env(&self, pairs: &str) -> Self {
        Self { env: format!("{} {pairs}", self.env), ..self.clone() }
    }

    /// The module as it is in `fixtures/modules`, in a new folder.
    pub fn checkout(&self, dir: &'static str, backend: &Backend) -> Self {
        self.lab.module("live", dir);
        self.lab.write(format!("{dir}/go"), "");
        Self { dir, ..self.clone() }.init(&backend.config())
    }

    /// Replaces the module's objects and its gate.
    pub fn configure(&self, objects: &str) {
        self.lab.write(format!("{}/objects.tf", self.dir), objects);
    }

    pub fn bare(&self, args: &str) -> Cmd<'a> {
        self.lab.bare(args).envs(&self.env).dir(self.dir)
    }

    pub fn wrapped(&self, args: &str) -> Cmd<'a> {
        self.lab.wrapped(args).envs(&self.env).dir(self.dir)
    }

    pub fn shell(&self, line: &str) -> Cmd<'a> {
        self.lab.shell(line).envs(&self.env).dir(self.dir)
    }

    pub fn recover(&self, args: &str) -> Cmd<'a> {
        self.wrapped(&format!("self recover --json {args}"))
    }

    /// Applies release 1.
    pub fn go_live(&self) {
        self.bare(APPLY).args(["-var", "release=1"]).ok();
    }

    /// Kills every process of a run at its gate, and returns the objects that it had made.
    pub fn kill(&self, args: &str) -> Uids {
        let before = self.in_cluster();
        kill_at_the_gate(self.lab, self.wrapped(args));
        let made = &self.in_cluster() - &before;
        assert!(!made.is_empty(), "the run made nothing");
        made
    }

    pub fn in_cluster(&self) -> Uids {
        self.api.uids("configmaps,secrets", &self.name).into_iter().collect()
    }

    /// The `namespace/name` that the provider takes as the ID of one of the default workspace's config maps.
    pub fn id_of(&self, name_begins: &str) -> String {
        let [name] = self.api.names("configmaps", &format!("{}-default-{name_begins}", self.name)).try_into().unwrap();
        format!("default/{name}")
    }

    pub fn in_state(&self) -> Uids {
        uids_in(&self.bare("state pull").ok().stdout)
    }

    /// Applies once, and checks that each of `made` has come through.
    #[track_caller]
    pub fn assert_whole(&self, made: &Uids) {
        let applied = self.wrapped(APPLY).ok();
        let in_cluster = self.in_cluster();
        assert!(in_cluster.is_superset(made), "one of {made:?} was destroyed: {applied:?}");
        assert_eq!(self.in_state(), in_cluster, "the state and the cluster differ: {applied:?}");
        assert_eq!(applied.messages(), [""; 0], "the dead run is not settled");
    }
}

/// The Kubernetes objects in a state file, deposed ones too. Panics if it is damaged, or has an object twice.
#[track_caller]
pub fn uids_in(state: &[u8]) -> Uids {
    let mut uids = Uids::new();
    if state.trim_ascii().is_empty() {
        return uids;
    }
    let state: Value = serde_json::from_slice(state).expect("a whole state file");
    for resource in state["resources"].as_array().unwrap() {
        for instance in resource["instances"].as_array().unwrap() {
            if let Some(uid) = instance["attributes"]["metadata"][0]["uid"].as_str() {
                assert!(uids.insert(uid.to_owned()), "{uid} is in the state twice: {state:#}");
            }
        }
    }
    uids
}

/// All that `recover --json` said of an address.
pub fn verdicts(recovered: &Done, address: &str) -> Vec<String> {
    let report = recovered.json();
    let of_address = report["resources"].as_array().unwrap().iter().filter(|resource| resource["address"] == address);
    of_address.map(|resource| resource["verdict"].as_str().unwrap().to_owned()).collect()
}

#[track_caller]
pub fn assert_verdict(recovered: &Done, address: &str, verdict: &str) {
    assert_eq!(verdicts(recovered, address), [verdict], "{address}: {recovered:?}");
}

/// A person is told that the object at `address` may exist outside the state.
#[track_caller]
pub fn assert_in_doubt(recovered: &Done, address: &str) {
    let is_named = verdicts(recovered, address).iter().any(|verdict| verdict == "in_flight" || verdict == "unknown");
    assert!(is_named, "{address} is not named: {recovered:?}");
}
