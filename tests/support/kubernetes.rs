//! A real Kubernetes API, with no nodes.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};

use super::{Engine, Lab, repo, require_provider, tool};

/// It ends with its lab.
pub struct Api(Lab);

static SHARED: Mutex<Option<Arc<Api>>> = Mutex::new(None);

impl Api {
    /// One for the whole run.
    pub fn shared() -> Arc<Self> {
        SHARED.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_with(|| Arc::new(Self::start())).clone()
    }

    pub fn stop_shared() {
        SHARED.lock().unwrap_or_else(PoisonError::into_inner).take();
    }

    /// One that no other test uses.
    pub fn start() -> Self {
        let programs = ["etcd", "kube-apiserver", "kubectl", "openssl"].map(tool);
        require_provider("kubernetes", "servers");
        let lab = Lab::new(Engine::stand_in());
        let ports = [(); 3]
            .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
            .map(|it| it.local_addr().unwrap().port().to_string());
        let path =
            std::env::join_paths(programs.iter().map(|it| it.parent().unwrap()).chain(["/bin".as_ref()])).unwrap();
        let server = lab
            .cmd(repo().join("fixtures/bin/k8s-api"))
            .args(["."])
            .args(ports)
            .env("PATH", path)
            .stream(0, Stdio::piped());
        // Its stdin closes with this process, however that ends.
        std::mem::forget(server.spawn_until("ready"));
        Self(lab)
    }

    /// Empty if there is no such object.
    pub fn get(&self, kind: &str, name: &str) -> String {
        self.0.cmd(tool("kubectl")).args(["--kubeconfig", "kubeconfig", "get", kind, name, "-o", "yaml"]).run().out()
    }

    /// Of the objects whose names begin with `prefix`, in order. A replacement changes one.
    pub fn uids(&self, kinds: &str, prefix: &str) -> Vec<String> {
        self.metadata("uid", kinds, prefix)
    }

    pub fn names(&self, kinds: &str, prefix: &str) -> Vec<String> {
        self.metadata("name", kinds, prefix)
    }

    fn metadata(&self, key: &str, kinds: &str, prefix: &str) -> Vec<String> {
        let list =
            self.0.cmd(tool("kubectl")).args(["--kubeconfig", "kubeconfig", "get", kinds, "-o", "json"]).ok().json();
        let all = list["items"].as_array().unwrap().iter().map(|it| &it["metadata"]);
        let own = all.filter(|it| it["name"].as_str().unwrap().starts_with(prefix));
        own.map(|it| it[key].as_str().unwrap().to_owned()).collect()
    }

    pub fn has_pod(&self, name: &str) -> bool {
        self.get("pod", name).contains("phase: Pending")
    }

    /// Returns a name for the test's object, and the variables that lead to it.
    pub fn connect(&self, lab: &Lab, module: &str) -> (String, String) {
        lab.module(module, "work");
        let (name, config): (String, PathBuf) =
            (format!("object-{}", fastrand::u64(..)), lab.write("kubeconfig", self.0.read("work/kubeconfig")));
        let env = format!("KUBE_CONFIG_PATH={} TF_VAR_name={name}", config.display());
        (name, env)
    }
}
