//! The documented recipe, on a real `terragrunt run --all` that was killed.

use crate::cancel::status_and_stop::runs;
use crate::support::*;

cases! {
    Modern: the_recipe_recovers_every_unit;
    StandIn: a_folder_of_terragrunts_is_shown_the_recipe;
}

/// A plan fails without the input, so `recover` has to get it from Terragrunt.
const LINKS: &str = r#"
variable "upstream" {}
output "id" { value = random_pet.server[0].id }
"#;

struct Unit {
    name: &'static str,
    backend: Backend,
}

impl Unit {
    fn new(lab: &Lab, name: &'static str, dependency: Option<&str>) -> Self {
        let inputs = match dependency {
            Some(other) => format!(
                "dependency \"up\" {{ config_path = \"../{other}\" }}\ninputs = {{ upstream = dependency.up.outputs.id }}"
            ),
            None => "inputs = { upstream = \"none\" }".to_owned(),
        };
        let include = "include \"root\" { path = find_in_parent_folders(\"root.hcl\") }";
        let source = format!("terraform {{ source = {:?} }}", lab.path("module"));
        lab.write(format!("work/{name}/terragrunt.hcl"), format!("{include}\n{source}\n{inputs}\n"));
        let backend = Backend::start();
        lab.write(format!("work/{name}/backend.tf"), backend.config());
        Self { name, backend }
    }

    /// Terragrunt copies the unit's files to where the engine runs.
    fn open_gate(&self, lab: &Lab) {
        lab.write(format!("work/{}/go", self.name), "");
    }

    /// Of the objects that `log` shows this unit to have created.
    fn created_ids<'a>(&self, log: &'a str) -> Vec<&'a str> {
        let own = log.lines().filter(|line| line.contains(&format!("[{}]", self.name)));
        let completions = own.filter_map(|line| line.split_once(": Creation complete after "));
        completions.map(|(_, rest)| rest.split_once("[id=").unwrap().1.split_once(']').unwrap().0).collect()
    }
}

fn the_recipe_recovers_every_unit(lab: &Lab) {
    lab.module("killed", "module");
    lab.write("module/links.tf", LINKS);
    lab.write("work/root.hcl", std::fs::read(repo().join("examples/terragrunt-root.hcl")).unwrap());
    let finished = Unit::new(lab, "base", None);
    let killed = [Unit::new(lab, "app", Some("base")), Unit::new(lab, "side", None)];
    let never_started = Unit::new(lab, "last", Some("app"));

    // Given both, Terragrunt takes tofu, and tfleash by itself would take terraform.
    if lab.engine.name() == "tofu" {
        lab.script("bin/terraform", r#"touch "$LAB/wrong-engine"; exit 1"#);
    }
    lab.link(tfleash(), "bin/tfleash");
    let path = format!("{}:{}:/usr/bin:/bin", lab.path("bin").display(), lab.engine.path.parent().unwrap().display());
    let run_all = || {
        let job = lab.shell(r#"tfleash -- "$TERRAGRUNT" run --all --parallelism 4 --no-color apply 2>&1"#);
        let job = job.env("TERRAGRUNT", tool("terragrunt")).env("PATH", &path).unset("TFLEASH_BINARY");
        job.envs("TG_NON_INTERACTIVE=true TG_NO_AUTO_PROVIDER_CACHE_DIR=true")
    };

    finished.open_gate(lab);
    let is_at_the_gate =
        |run: &&Value| run["in_flight"].as_array().unwrap().iter().any(|it| it["address"] == "data.external.gate");
    let run = run_all().spawn().wait_until("two units at their gates", |run| {
        let log = run.text();
        killed.iter().all(|unit| unit.created_ids(&log).len() == 3)
            && runs(lab).iter().filter(is_at_the_gate).count() == 2
    });
    crate::recover::dead_run::wait_for_quiet(lab);
    lab.kill_everything();
    let log = run.wait().out();
    for unit in &killed {
        assert!(unit.backend.is_locked());
        // On a busy machine the engine may have had time to save some.
        unit.backend.forget_state();
        unit.open_gate(lab);
    }
    never_started.open_gate(lab);

    let again = run_all().env("RECOVER", "--unlock").ok().out();
    for unit in killed.iter().chain([&finished]) {
        let state = String::from_utf8(unit.backend.state()).unwrap();
        assert_eq!((unit.created_ids(&log).len(), unit.created_ids(&again).len()), (3, 0), "{again}");
        unit.created_ids(&log).iter().for_each(|id| assert_has(&state, id));
        assert!(!unit.backend.is_locked());
    }
    assert_eq!((never_started.created_ids(&log).len(), never_started.created_ids(&again).len()), (0, 3), "{again}");
    assert_eq!(again.matches("nothing is known to be missing").count(), 2, "{again}");
    assert!(!lab.path("wrong-engine").exists() && runs(lab).is_empty());
}

fn a_folder_of_terragrunts_is_shown_the_recipe(lab: &Lab) {
    lab.write("work/root.hcl", "");
    lab.write("work/app/terragrunt.hcl", "");
    for dir in ["work", "work/app"] {
        assert_has(&lab.wrapped("self recover").dir(dir).run().expect(125).err, "as a `before_hook` of `apply`");
    }
}
