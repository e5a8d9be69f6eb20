//! `recover` writes the state that an undisturbed run has: apply, keep that state, lose it, recover, and compare.

use std::collections::BTreeMap;

use crate::support::*;

cases! {
    Modern, Full: awkward_aws_types_come_back_equal, a_database_in_modules_comes_back_equal;
    Modern: a_cluster_with_secrets_comes_back_equal;
    One: a_helm_value_that_has_changed_since_is_named;
}

/// By address. Of each instance: its attributes without empty values, its marks, its dependencies and its provider.
fn entries(state: &str) -> BTreeMap<String, Value> {
    let state: Value = serde_json::from_str(state).unwrap();
    let mut entries = BTreeMap::new();
    for resource in state["resources"].as_array().unwrap().iter().filter(|it| it["mode"] == "managed") {
        for instance in resource["instances"].as_array().unwrap() {
            let module = resource["module"].as_str().map(|module| format!("{module}.")).unwrap_or_default();
            let key = instance.get("index_key").map(|key| format!("[{key}]")).unwrap_or_default();
            let [kind, name] = ["type", "name"].map(|field| resource[field].as_str().unwrap());
            let marks = instance["sensitive_attributes"].as_array().into_iter().flatten().map(Value::to_string);
            let entry = json!({
                "attributes": instance["attributes"], "marks": marks.collect::<std::collections::BTreeSet<_>>(),
                "dependencies": instance["dependencies"], "provider": resource["provider"],
            });
            entries.insert(format!("{module}{kind}.{name}{key}"), without_empty(&entry));
        }
    }
    entries
}

fn without_empty(value: &Value) -> Value {
    let is_full = |it: &Value| ![json!(null), json!(""), json!([]), json!({}), json!(false), json!(0)].contains(it);
    match value {
        Value::Array(all) => all.iter().map(without_empty).collect(),
        Value::Object(all) => {
            all.iter().map(|(name, it)| (name.clone(), without_empty(it))).filter(|(_, it)| is_full(it)).collect()
        }
        _ => value.clone(),
    }
}

/// An initialised module in `work`, and the variables that lead to its server.
pub struct Stack<'a> {
    pub lab: &'a Lab,
    pub env: String,
}

impl Stack<'_> {
    pub fn bare(&self, args: &str) -> Done {
        self.lab.bare(args).envs(&self.env).spawn().wait_while_it_prints().expect(0)
    }

    pub fn recover(&self, args: &str) -> Done {
        self.lab.wrapped(&format!("self recover --json {args}")).envs(&self.env).spawn().wait_while_it_prints()
    }

    /// Leaves the log of an apply that was killed just before it saved. Returns the state that it would have saved.
    pub fn apply_and_lose_the_state(&self) -> String {
        // moto can answer 500 when its first calls come all at once.
        let log = self.bare("apply -auto-approve -no-color -parallelism=1").out();
        self.lab.write("job.log", log.split_once("Apply complete!").unwrap().0);
        self.bare("apply -auto-approve -refresh-only");
        let state = self.lab.read("work/terraform.tfstate");
        self.lab.shell("rm terraform.tfstate*").ok();
        state
    }

    /// At least `least` of `all` come back equal, and `recover` says something else than `imported` of each other one.
    fn assert_comes_back(&self, least: usize, all: usize) {
        let undisturbed = entries(&self.apply_and_lose_the_state());
        let done = self.recover("--log ../job.log");
        let (found, state) = (done.json(), self.lab.read("work/terraform.tfstate"));
        let recovered = entries(&state);
        let unequal: Vec<&String> =
            undisturbed.keys().filter(|it| undisturbed.get(*it) != recovered.get(*it)).collect();
        for &address in &unequal {
            println!(
                "{address}\n  undisturbed: {}\n  recovered:   {}",
                undisturbed[address],
                json!(recovered.get(address))
            );
        }
        let equal = undisturbed.len() - unequal.len();
        println!(
            "{equal} of {all} equal, {} back, in {} plans; {}",
            recovered.len(),
            found["plans"],
            found["problems"]
        );
        assert!(undisturbed.len() == all && equal >= least, "{done:?}");
        for address in unequal.into_iter().filter(|address| !recovered.contains_key(*address)) {
            let said = found["resources"].as_array().unwrap().iter().find(|it| it["address"] == **address).unwrap();
            assert!(said["verdict"] == "missing" || said["detail"].as_str().unwrap().contains("anew"), "{said}");
        }

        let plan = self.bare("plan -no-color").out();
        assert!(plan.contains("No changes.") || plan.contains(" 0 to destroy"), "{plan}");
        let is_named = plan.contains("updated in-place") || done.out().contains("\"missing\"");
        assert_eq!(done.status.success(), !is_named, "{done:?}\n{plan}");
        assert_lacks(&state, "WRITEONLY");
        for secret in ["WRITEONLY", "SENSITIVE"] {
            assert_lacks(&format!("{plan}{}{}", done.out(), done.err), secret);
        }
    }
}

pub fn on_moto<'a>(lab: &'a Lab, moto: &Moto) -> Stack<'a> {
    require_provider("aws", "aws");
    Stack { lab, env: moto.envs() }
}

fn awkward_aws_types_come_back_equal(lab: &Lab) {
    let moto = Moto::start();
    let stack = on_moto(lab, &moto);
    lab.prepare_local("awkward");
    let mut archive = zip::ZipWriter::new(std::fs::File::create(lab.path("work/f.zip")).unwrap());
    archive.start_file("index.py", zip::write::SimpleFileOptions::default()).unwrap();
    archive.finish().unwrap();
    stack.assert_comes_back(17, 18);
}

/// Its objects have fixed names, so it has a cluster to itself.
fn a_cluster_with_secrets_comes_back_equal(lab: &Lab) {
    require_provider("helm", "servers");
    let api = Api::start();
    let (_, env) = api.connect(lab, "cluster");
    lab.bare("init").ok();
    Stack { lab, env }.assert_comes_back(11, 15);
}

fn a_database_in_modules_comes_back_equal(lab: &Lab) {
    require_provider("postgresql", "postgres");
    let server = Postgres::start();
    lab.prepare_local("database");
    Stack { lab, env: server.envs() }.assert_comes_back(19, 19);
}

/// Helm's provider does not read `values` back, so the entry would say that the new one has been applied.
fn a_helm_value_that_has_changed_since_is_named(lab: &Lab) {
    const RELEASE: &str = r#"
        variable "name" {}
        resource "helm_release" "app" {
          name   = var.name
          chart  = "./chart"
          values = [file("values/prod.yaml")]
        }
        data "external" "gate" {
          program    = ["sh", "-c", "test -e go || { touch waiting; sleep 300; }; echo '{}'"]
          depends_on = [helm_release.app]
        }
    "#;
    require_provider("helm", "servers");
    let api = Api::shared();
    let (_, env) = api.connect(lab, "cluster");
    lab.write("work/main.tf", providers(&["helm", "external"]) + RELEASE);
    lab.write("work/values/prod.yaml", "a: old\n");
    lab.bare("init").ok();
    crate::recover::dead_run::kill_at_the_gate(lab, lab.wrapped("apply -auto-approve").envs(&env));
    lab.shell("rm terraform.tfstate*").ok();
    let stack = Stack { lab, env };

    // As a checkout on Windows has it.
    lab.write("work/values/prod.yaml", "a: old\r\n");
    assert_eq!(stack.recover("--dry-run").json()["problems"], json!(["the state was not written: this is a dry run"]));
    lab.write("work/values/prod.yaml", "a: new\n");
    for _ in 0..2 {
        assert_has(&stack.recover("").expect(1).json()["problems"].to_string(), "compare helm_release.app with");
    }
}
