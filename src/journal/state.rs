//! Naming the state that a directory uses, so that another checkout of the same stack has the same name for it.

mod kubeconfig;
mod local;
mod passwords;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::invocation::{Variables, data_dir};

/// A backend setting with one of these in its name says how to get in, which changes from job to job.
#[rustfmt::skip]
const NOT_AN_ADDRESS: [&str; 18] = [
    "token", "password", "username", "access_key", "secret_key", "secret_id", "security", "credential", "client_",
    "encryption_key", "customer_key", "profile", "role", "oidc", "impersonate", "http_auth", "retr", "config_path",
];

/// More settings that change from job to job and name no state, by backend. Journals of format 1 counted these.
const INCIDENTAL: [(Backend, &[&str]); 4] = [
    (Backend::Http, &["headers"]),
    (Backend::S3, &["lock_tags", "state_tags", "http_proxy", "https_proxy", "no_proxy"]),
    (Backend::Kubernetes, &["exec", "config_context_auth_info"]),
    (Backend::Oci, &["auth", "user_ocid", "fingerprint", "private_key", "private_key_path"]),
];

/// The variables that can stand in for a backend's address.
const VARIABLES: [(Backend, &[&str]); 6] = [
    (Backend::Http, &["TF_HTTP_ADDRESS"]),
    (Backend::S3, &["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_S3_ENDPOINT"]),
    (Backend::Pg, &["PG_CONN_STR", "PG_SCHEMA_NAME", "PGHOST", "PGDATABASE"]),
    (Backend::Consul, &["CONSUL_HTTP_ADDR"]),
    (Backend::Kubernetes, &["KUBE_HOST", "KUBE_NAMESPACE", "KUBE_CTX"]),
    (Backend::Cloud, &["TF_CLOUD_HOSTNAME", "TF_CLOUD_ORGANIZATION"]),
];

/// The type of a backend. Its name is a part of a state's digest.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backend {
    Azurerm,
    Cloud,
    Consul,
    Cos,
    Gcs,
    Http,
    Kubernetes,
    Local,
    Oci,
    Oss,
    Pg,
    Remote,
    S3,
    #[serde(untagged)]
    Other(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct State {
    pub backend: Backend,
    pub digest: String,
    /// What a journal of format 1 calls this state, if that differs and belongs to no other state.
    #[serde(skip)]
    former_digest: Option<String>,
    /// Whether a run on any machine would be seen to hold its lock. A journal does not say.
    #[serde(skip)]
    pub has_shared_lock: bool,
    /// For the local backend. A journal does not say.
    #[serde(skip)]
    pub local_file: Option<PathBuf>,
}

impl PartialEq for State {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

/// What goes into a digest. A dead run's journal is found by its digest, so a change to the bytes that
/// are hashed hides the journals that earlier releases wrote.
#[derive(Clone)]
struct Address<'a> {
    backend: &'a Backend,
    workspace: &'a str,
    settings: BTreeMap<&'a str, Value>,
    /// Variables by their names, and whatever else tells states apart.
    texts: BTreeMap<&'a str, String>,
}

impl<'a> Address<'a> {
    fn read(backend: &'a Backend, config: &'a Value, workspace: &'a str, variable: Variables) -> Self {
        let settings = (config.as_object().into_iter().flatten())
            .filter(|(name, value)| !value.is_null() && !NOT_AN_ADDRESS.iter().any(|part| name.contains(part)))
            .map(|(name, value)| (name.as_str(), value.clone()))
            .collect();
        let texts = names_for(backend, &VARIABLES)
            .filter_map(|name| Some((name, variable(name)?.to_string_lossy().into_owned())))
            .collect();
        Self { backend, workspace, settings, texts }
    }

    fn leave_out_what_changes(&mut self) {
        for name in names_for(self.backend, &INCIDENTAL) {
            match self.settings.get_mut(name) {
                // `init` records a block that is absent as an empty list, and any other absent setting as null.
                Some(Value::Array(blocks)) => blocks.clear(),
                _ => _ = self.settings.remove(name),
            }
        }
        for name in ["address", "lock_address", "unlock_address", "TF_HTTP_ADDRESS"] {
            self.rewrite(name, passwords::without_userinfo);
        }
        for name in ["conn_str", "PG_CONN_STR"] {
            self.rewrite(name, passwords::without_pg_password);
        }
    }

    fn rewrite(&mut self, name: &str, change: fn(&str) -> String) {
        if let Some(Value::String(text)) = self.settings.get_mut(name) {
            *text = change(text);
        }
        if let Some(text) = self.texts.get_mut(name) {
            *text = change(text);
        }
    }

    /// `file` is empty for the workspace's usual file.
    fn set_local_file(&mut self, dir: &Path, file: &str) {
        self.texts.insert("", format!("{}\0{file}", dir.display()));
    }

    /// Puts the cluster in the place of all the settings that say how to find it.
    fn set_cluster(&mut self, cluster: String) {
        self.settings.retain(|name, _| matches!(*name, "secret_suffix" | "namespace"));
        self.texts.retain(|name, _| *name == "KUBE_NAMESPACE");
        self.texts.insert("cluster", cluster);
    }

    fn digest(&self) -> String {
        let mut parts = self.texts.clone();
        parts.extend(self.settings.iter().map(|(name, value)| (*name, value.to_string())));
        let backend = serde_json::json!(self.backend);
        digest(&format!("{}{}\0{}", Value::from_iter(parts), backend.as_str().unwrap_or_default(), self.workspace))
    }
}

fn names_for(
    backend: &Backend,
    table: &[(Backend, &'static [&'static str])],
) -> impl Iterator<Item = &'static str> + use<> {
    let names = table.iter().find_map(|(owner, names)| (owner == backend).then_some(*names));
    names.unwrap_or_default().iter().copied()
}

/// Some backends lock only if they are told to. Local state is each machine's own, and `cloud` is never asked.
fn has_shared_lock(backend: &Backend, config: &Value, variable: Variables) -> bool {
    let is_set = |name: &str| config[name] == true || config[name].as_str().is_some_and(|text| !text.is_empty());
    match backend {
        Backend::Http => {
            is_set("lock_address") || variable("TF_HTTP_LOCK_ADDRESS").is_some_and(|address| !address.is_empty())
        }
        Backend::S3 => is_set("use_lockfile") || is_set("dynamodb_table"),
        Backend::Oss => is_set("tablestore_table"),
        Backend::Consul => config["lock"] != false,
        _ => matches!(
            backend,
            Backend::Azurerm | Backend::Cos | Backend::Gcs | Backend::Kubernetes | Backend::Oci | Backend::Pg
        ),
    }
}

pub fn digest(text: &str) -> String {
    Sha256::digest(text)[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn workspace(dir: &Path, variable: Variables) -> String {
    let chosen = variable("TF_WORKSPACE").and_then(|name| name.into_string().ok()).filter(|name| !name.is_empty());
    let name =
        chosen.or_else(|| fs::read_to_string(data_dir(dir, variable).join("environment")).ok()).unwrap_or_default();
    if name.trim().is_empty() { "default" } else { name.trim() }.to_owned()
}

impl State {
    /// `dir` has its links resolved, and `file` is the value of `-state`.
    pub fn of(dir: &Path, workspace: &str, file: Option<&str>, variable: Variables) -> Self {
        // `init` leaves the backend's settings here.
        let noted = fs::read(data_dir(dir, variable).join("terraform.tfstate")).unwrap_or_default();
        let noted: Value = serde_json::from_slice(&noted).unwrap_or_default();
        let backend = &Backend::deserialize(&noted["backend"]["type"]).unwrap_or(Backend::Local);
        let config = &noted["backend"]["config"];
        let has_shared_lock = has_shared_lock(backend, config, variable);

        let mut former = Address::read(backend, config, workspace, variable);
        let mut address = former.clone();
        address.leave_out_what_changes();
        if *backend == Backend::Local {
            let file = file.unwrap_or_default();
            former.set_local_file(dir, file);
            address.set_local_file(dir, &local::name_of(file, dir, config, workspace));
        }
        if *backend == Backend::Kubernetes
            && let Some(cluster) = kubeconfig::chosen_cluster(dir, config, variable)
        {
            address.set_cluster(cluster);
            // The former digest was the same for every cluster, so a journal that has it may be another state's.
            return Self {
                backend: backend.clone(),
                digest: address.digest(),
                former_digest: None,
                has_shared_lock,
                local_file: None,
            };
        }
        let digest = address.digest();
        let former_digest = Some(former.digest()).filter(|former| *former != digest);
        let local_file = (*backend == Backend::Local)
            .then(|| dir.join(file.map_or_else(|| local::usual_file(config, workspace), PathBuf::from)));
        Self { backend: backend.clone(), digest, former_digest, has_shared_lock, local_file }
    }

    /// Every digest that a journal of this state may carry, the current one first.
    pub fn digests(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.digest.as_str()).chain(self.former_digest.as_deref())
    }

    /// Whether its lock goes with the process that held it.
    pub fn frees_itself(&self) -> bool {
        matches!(self.backend, Backend::Local | Backend::Pg | Backend::Consul)
    }

    /// Whether a run that is refused the lock is shown its own record, in place of the holder's.
    pub fn hides_its_holder(&self) -> bool {
        matches!(self.backend, Backend::Pg | Backend::Cloud)
    }

    /// Whether the engine keeps the lock on purpose when its upload fails.
    pub fn is_remote(&self) -> bool {
        matches!(self.backend, Backend::Cloud | Backend::Remote)
    }
}
