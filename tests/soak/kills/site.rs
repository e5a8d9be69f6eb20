//! Where one seed runs: a directory, two states and its share of the cluster. It keeps a log of every command.

use std::cell::{Cell, RefCell};

use crate::support::*;

const LOCAL: &str = "terraform {\n backend \"local\" { path = \"prod.tfstate\" }\n}\n";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// Where the apply is killed.
    Prod,
    Staging,
    /// Where the same change is applied undisturbed.
    Twin,
}

/// A config map in the cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    /// `namespace/name`, which a later object can have again.
    pub id: String,
    pub uid: String,
    /// The address that made it.
    pub address: String,
    pub data: Value,
}

/// An instance in a state, current or deposed.
#[derive(Debug)]
pub struct Entry {
    pub stage: Stage,
    pub address: String,
    pub id: String,
    pub uid: String,
}

pub struct Site {
    pub lab: Lab,
    pub prod: Backend,
    staging: Backend,
    twin: Backend,
    /// Prod's state is then a file, and its backend is not used.
    is_local: bool,
    stage: Cell<Stage>,
    name: String,
    cluster_env: String,
    log: RefCell<String>,
}

impl Site {
    pub fn new(api: &Api, engine: &str, is_local: bool) -> Self {
        let lab = Lab::new(Engine::real(engine));
        let (name, cluster_env) = api.connect(&lab, "providers-only");
        Self {
            lab,
            prod: Backend::start(),
            staging: Backend::start(),
            twin: Backend::start(),
            is_local,
            stage: Cell::new(Stage::Prod),
            name,
            cluster_env,
            log: RefCell::default(),
        }
    }

    /// The `http` backend has no workspaces, so the directory is pointed at another backend.
    pub fn switch_to(&self, stage: Stage) {
        self.stage.set(stage);
        self.lab.write(
            "work/backend.tf",
            if self.is_local && stage == Stage::Prod { LOCAL.to_owned() } else { self.backend(stage).config() },
        );
        self.bare("init -reconfigure").ok();
    }

    fn backend(&self, stage: Stage) -> &Backend {
        match stage {
            Stage::Prod => &self.prod,
            Stage::Staging => &self.staging,
            Stage::Twin => &self.twin,
        }
    }

    pub fn state(&self, stage: Stage) -> Vec<u8> {
        if self.is_local && stage == Stage::Prod {
            self.lab.read("work/prod.tfstate").into_bytes()
        } else {
            self.backend(stage).state()
        }
    }

    /// The text of all of them, also of one that the evidence lacks.
    pub fn journals(&self) -> String {
        let folder = ["lost", "journals"].iter().find_map(|folder| self.lab.path(folder).read_dir().ok());
        folder.into_iter().flatten().flatten().map(|file| self.lab.read(file.path())).collect()
    }

    pub fn bare(&self, args: &str) -> Cmd<'_> {
        self.with_variables(self.lab.bare(args))
    }

    pub fn wrapped(&self, args: &str) -> Cmd<'_> {
        self.with_variables(self.lab.wrapped(args)).env("TFLEASH_JOURNAL", self.lab.mkdir("journals"))
    }

    fn with_variables<'a>(&self, cmd: Cmd<'a>) -> Cmd<'a> {
        let stage = format!("{:?}", self.stage.get()).to_lowercase();
        cmd.envs(&self.cluster_env).envs(THRIFT).env("TF_VAR_stage", stage)
    }

    /// Runs tfleash, and logs how it went.
    pub fn run(&self, args: &str) -> Done {
        let done = self.wrapped(args).run();
        self.note(&format!("tfleash {args}, in {:?}", self.stage.get()), &format!("{done:?}"));
        done
    }

    pub fn note(&self, heading: &str, text: &str) {
        self.log.borrow_mut().push_str(&format!("------ {heading}\n{}\n", text.trim_end()));
    }

    pub fn log(&self) -> String {
        self.log.borrow().clone()
    }

    /// What the cluster holds for this seed, in prod and staging.
    pub fn objects(&self) -> Vec<Object> {
        let path = format!("/api/v1/namespaces/default/configmaps?labelSelector=seed%3D{}", self.name);
        let kubectl = self.lab.cmd(tool("kubectl")).env("KUBECONFIG", self.lab.path("kubeconfig")).envs(THRIFT);
        let list = kubectl.args(["get", "--raw", &path]).ok().json();
        let objects = items(&list["items"]).map(|item| Object {
            id: format!("default/{}", text(&item["metadata"]["name"])),
            uid: text(&item["metadata"]["uid"]),
            address: text(&item["data"]["address"]),
            data: item["data"].clone(),
        });
        objects.filter(|object| !object.id.contains("-twin-")).collect()
    }

    /// What both states hold. It is an error if one does not parse.
    pub fn entries(&self) -> serde_json::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for stage in [Stage::Prod, Stage::Staging] {
            let stored = self.state(stage);
            // Terraform empties a local state before each write.
            if stored.is_empty() && (stage == Stage::Staging || self.is_local) {
                continue;
            }
            let state: Value = serde_json::from_slice(&stored)?;
            for resource in items(&state["resources"]).filter(|resource| resource["type"] == "kubernetes_config_map") {
                for instance in items(&resource["instances"]) {
                    let key = instance.get("index_key").map(|key| format!("[{key}]")).unwrap_or_default();
                    entries.push(Entry {
                        stage,
                        address: format!("{}.{}{key}", text(&resource["type"]), text(&resource["name"])),
                        id: text(&instance["attributes"]["id"]),
                        uid: text(&instance["attributes"]["metadata"][0]["uid"]),
                    });
                }
            }
        }
        Ok(entries)
    }
}

pub fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
