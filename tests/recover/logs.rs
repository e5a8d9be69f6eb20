//! `self recover --log`, on the logs of runs that tfleash never wrapped.

use std::fs::File;
use std::io::Write;

use crate::support::*;

cases! {
    Modern: a_downloaded_log_brings_back_what_finished;
    One: the_stacks_of_one_module_are_never_confused, a_terragrunt_unit_gets_only_its_own_objects,
        a_log_that_cannot_be_used_says_why;
    One, Slow: after_a_rerun_the_named_object_is_imported_and_the_leaked_one_is_shown,
        a_masked_id_is_found_by_name_or_left_to_a_person;
    StandIn: a_file_with_no_engine_output_is_an_error, a_large_log_is_read_in_bounded_memory;
}

/// The last one waits for as long as the lab has no file `go`.
const MODULE: &str = r#"
terraform {
  required_providers {
    random = { source = "registry.terraform.io/hashicorp/random" }
  }
}
resource "random_pet" "base" {}
resource "random_pet" "done" {
  for_each   = toset(["a b", "c\"d"])
  depends_on = [random_pet.base]
}
resource "random_pet" "slow" {
  depends_on = [random_pet.done]
  provisioner "local-exec" { command = "test -e \"$LAB/go\" || exec sleep 300" }
}
"#;

fn checkout(lab: &Lab, dir: &str) {
    lab.write(format!("{dir}/main.tf"), MODULE);
    lab.bare("init").dir(dir).ok();
}

/// Kills the job once so many of its stacks are waiting, and returns its log.
fn killed(lab: &Lab, job: Cmd, stacks: usize) -> String {
    let run = job.spawn().wait_until("the last resource", |run| {
        run.text().lines().filter(|line| line.contains("Executing: ")).count() == stacks
    });
    lab.kill_everything();
    run.wait().out()
}

fn ids_in(log: &str) -> Vec<&str> {
    let completions = log.lines().filter_map(|line| line.split_once(": Creation complete after "));
    completions.map(|(_, rest)| rest.split_once("[id=").unwrap().1.split_once(']').unwrap().0).collect()
}

#[track_caller]
fn assert_holds_only(state: &str, ids: &[&str]) {
    assert_eq!(state.matches("\"attributes\"").count(), ids.len(), "{state}");
    ids.iter().for_each(|id| assert_has(state, id));
}

fn a_downloaded_log_brings_back_what_finished(lab: &Lab) {
    for (dir, flag) in [("plain", ""), ("json", "-json")] {
        checkout(lab, dir);
        checkout(lab, "there");
        let job = format!(
            "rm -f terraform.tfstate*; $ENGINE plan {flag}; $ENGINE plan {flag} -out=p; $ENGINE apply {flag} p"
        );
        let _ = std::fs::remove_file(lab.path("go"));
        let log = killed(lab, lab.shell(&job).dir("there"), 1);
        let lines =
            log.lines().enumerate().map(|(n, line)| format!("deploy\tApply\t2026-01-02T03:04:05.{n:07}Z {line}\r\n"));
        let file = lab.write("job.log", format!("\u{feff}{}", lines.collect::<String>()));

        let recover = lab.wrapped("self recover --log").dir(dir);
        let recover = if flag.is_empty() {
            recover.args([file])
        } else {
            recover.args(["-"]).stream(0, File::open(file).unwrap())
        };
        assert_has(&recover.ok().out(), "random_pet.slow: lived only in the state");
        lab.write("go", "");
        assert_has(&lab.bare("apply -auto-approve").dir(dir).ok().out(), "Resources: 1 added, 0 changed, 0 destroyed");
        ids_in(&log).iter().for_each(|id| assert_has(&lab.read(format!("{dir}/terraform.tfstate")), id));
    }
}

fn the_stacks_of_one_module_are_never_confused(lab: &Lab) {
    for dir in ["dev", "prod", "new"] {
        checkout(lab, dir);
    }
    let base = lab.bare("apply -auto-approve -target=random_pet.base").dir("prod").ok().out();
    let saved = lab.read("prod/terraform.tfstate");
    let prod = killed(lab, lab.shell("$ENGINE plan; $ENGINE apply -auto-approve").dir("prod"), 1);
    lab.write("prod/terraform.tfstate", saved);
    lab.write("go", "");
    let dev = lab.shell("$ENGINE plan; $ENGINE apply -auto-approve").dir("dev").ok().out();
    lab.write("job.log", format!("{dev}{prod}"));
    let recover = |dir| lab.wrapped("self recover --log ../job.log").dir(dir).run();

    recover("prod").expect(0);
    assert_holds_only(&lab.read("prod/terraform.tfstate"), &[ids_in(&prod), ids_in(&base)].concat());
    let saved = lab.read("dev/terraform.tfstate");
    assert_has(&recover("dev").expect(1).out(), "has another object at random_pet.base");
    assert_has(&recover("new").expect(1).out(), "began with random_pet.base, which this state lacks");
    assert_eq!((lab.read("dev/terraform.tfstate"), lab.read("new/terraform.tfstate")), (saved, String::new()));
}

fn a_terragrunt_unit_gets_only_its_own_objects(lab: &Lab) {
    let module = lab.write("module/main.tf", MODULE);
    let units = ["dev/app", "prod/app"];
    for unit in units {
        lab.write(
            format!("work/{unit}/terragrunt.hcl"),
            format!("terraform {{ source = {:?} }}\n", module.parent().unwrap()),
        );
    }
    let job = lab.shell(r#""$TERRAGRUNT" run --all --parallelism 2 apply 2>&1"#).env("TERRAGRUNT", tool("terragrunt"));
    let job =
        job.env("TG_TF_PATH", &lab.engine.path).envs("TG_NON_INTERACTIVE=true TG_NO_AUTO_PROVIDER_CACHE_DIR=true");
    let log = killed(lab, job, 2);
    let file = lab.write("job.log", &log);
    for unit in units {
        let mut files = walkdir::WalkDir::new(lab.path("work").join(unit)).into_iter().flatten();
        let dir = files.find(|it| it.file_name() == "main.tf").unwrap().path().parent().unwrap().to_owned();
        lab.write(dir.join("terraform.tfstate"), "");
        lab.wrapped("self recover --log").args([&file]).dir(&dir).ok();
        let own: Vec<&str> = log.lines().filter(|line| line.contains(&format!("[{unit}]"))).collect();
        let own = own.join("\n");
        assert_eq!(ids_in(&own).len(), 3, "{log}");
        assert_holds_only(&lab.read(dir.join("terraform.tfstate")), &ids_in(&own));
    }
}

fn a_log_that_cannot_be_used_says_why(lab: &Lab) {
    checkout(lab, "there");
    let log = killed(lab, lab.bare("apply -auto-approve -no-color").dir("there"), 1);
    let recover = |dir: &str, log: String| {
        checkout(lab, dir);
        lab.write(format!("{dir}/job.log"), log);
        lab.wrapped("self recover --log job.log").dir(dir).run().expect(1).out()
    };
    let folded = lab.shell("fold -w 50").stream(0, File::open(lab.write("job.log", &log)).unwrap()).ok().out();
    assert_has(&recover("folded", folded), "of the log is masked, wrapped or cut");
    assert_has(
        &recover("reversed", log.lines().rev().map(|line| format!("{line}\n")).collect()),
        "it is ambiguous which run",
    );
    assert_eq!(lab.read("reversed/terraform.tfstate"), "");

    let said = recover("masked", log.replace("a b", "***"));
    assert_has(&said, "of the log is masked, wrapped or cut");
    let unmasked: Vec<&str> = log.lines().filter(|line| !line.contains("a b")).collect();
    assert_holds_only(&lab.read("masked/terraform.tfstate"), &ids_in(&unmasked.join("\n")));
}

const CONFIG_MAPS: &str = r#"
resource "kubernetes_config_map" "named" {
  metadata { name = var.name }
}
resource "kubernetes_config_map" "generated" {
  metadata { generate_name = "${var.name}-" }
}
data "external" "gate" {
  program    = ["sh", "-c", "test -e go || { touch waiting; sleep 300; }; echo '{}'"]
  depends_on = [kubernetes_config_map.named, kubernetes_config_map.generated]
}
variable "name" {}
terraform {
  required_providers {
    external   = { source = "registry.terraform.io/hashicorp/external" }
    kubernetes = { source = "registry.terraform.io/hashicorp/kubernetes", version = "2.12.1" }
  }
}
"#;

/// A bare apply of [`CONFIG_MAPS`] that made both, and died with its lock held and its state lost.
struct DeadJob {
    backend: Backend,
    /// What both names begin with.
    name: String,
    env: String,
    log: String,
}

impl DeadJob {
    fn on(api: &Api, lab: &Lab) -> Self {
        let (name, env) = api.connect(lab, "objects");
        let backend = Backend::start();
        lab.write("work/main.tf", CONFIG_MAPS);
        lab.write("work/backend.tf", backend.config());
        lab.bare("init").ok();
        let run = lab.bare("apply -auto-approve -no-color").envs(&env).spawn_until("waiting").wait_for("gate: Reading");
        lab.kill_everything();
        let log = run.wait().out();
        // On a busy machine the engine may have had time to save some.
        backend.forget_state();
        lab.write("work/go", "");
        Self { backend, name, env, log }
    }

    fn generated_id(&self) -> &str {
        ids_in(&self.log).into_iter().find(|id| !id.ends_with(&self.name)).unwrap()
    }

    fn lock_id(&self) -> String {
        self.backend.lock()["ID"].as_str().unwrap().to_owned()
    }

    /// How many of these objects the state has.
    fn count_in_state(&self, uids: &[String]) -> usize {
        let state = String::from_utf8(self.backend.state()).unwrap();
        uids.iter().filter(|uid| state.contains(*uid)).count()
    }
}

fn after_a_rerun_the_named_object_is_imported_and_the_leaked_one_is_shown(lab: &Lab) {
    let api = Api::shared();
    let dead = DeadJob::on(&api, lab);
    lab.write("work/dead.log", &dead.log);
    lab.bare("force-unlock -force").args([dead.lock_id()]).ok();
    assert_has(&lab.bare("apply -auto-approve -no-color").envs(&dead.env).run().expect(1).err, "already exists");
    let made = api.uids("configmaps", &dead.name);
    assert_eq!((made.len(), dead.count_in_state(&made)), (3, 1));

    let said = lab.wrapped("self recover --log dead.log").envs(&dead.env).run().expect(1).out();
    assert_has(&said, "kubernetes_config_map.named: imported");
    assert_has(&said, &format!("kubernetes_config_map.generated: leaked: it was created (ID {})", dead.generated_id()));
    assert_has(&lab.wrapped("apply -auto-approve").envs(&dead.env).ok().out(), "0 added, 0 changed, 0 destroyed");
    assert_eq!((&api.uids("configmaps", &dead.name), dead.count_in_state(&made)), (&made, 2));
    assert_lacks(&String::from_utf8(dead.backend.state()).unwrap(), dead.generated_id());
}

fn a_masked_id_is_found_by_name_or_left_to_a_person(lab: &Lab) {
    let api = Api::shared();
    let dead = DeadJob::on(&api, lab);
    let in_cloud_logging =
        |line: &str| format!("{}\n", json!({"textPayload": format!("Step #1 - \"deploy\": {line}")}));
    lab.write("work/dead.log", dead.log.replace(&dead.name, "***").lines().map(in_cloud_logging).collect::<String>());
    let made = api.uids("configmaps", &dead.name);

    let recover = format!("self recover --log dead.log --unlock={}", dead.lock_id());
    let said = lab.wrapped(&recover).envs(&dead.env).run().expect(1).out();
    assert_has(&said, "of the log is masked, wrapped or cut");
    assert_has(&said, "kubernetes_config_map.named: imported");
    assert_has(&said, "kubernetes_config_map.generated: was created, and was not imported");
    assert_lacks(&said, "default/");
    assert_eq!((made.len(), dead.count_in_state(&made)), (2, 1));
    // It would make the other a second time.
    lab.wrapped("apply -auto-approve").envs(&dead.env).run().expect(125);
    assert_eq!(api.uids("configmaps", &dead.name), made);
}

fn a_file_with_no_engine_output_is_an_error(lab: &Lab) {
    lab.write("work/main.tf", "");
    for text in [&b""[..], b"PK\x03\x04\xff\x00", b"Building...\nError: no\n{\"type\": \"version\"}\n# a.b will do\n"] {
        lab.write("work/job.log", text);
        let done = lab.wrapped("self recover --log job.log").run();
        assert!(!done.status.success());
        assert_has(&done.err, "job.log holds no output of terraform or tofu");
    }
}

fn a_large_log_is_read_in_bounded_memory(lab: &Lab) {
    lab.write("work/main.tf", "");
    let (reader, mut writer) = std::io::pipe().unwrap();
    let run = lab.wrapped("self recover --log -").stream(0, reader).spawn();
    let peak_kb = || -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", run.top.pid)).unwrap();
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    };
    let noise = format!("{}\n", "x".repeat(199)).repeat(1000);
    // Progress, other text, and a line of 200 kB.
    let part = format!("{}{noise}{}\n", "a.b: Still creating... [10s elapsed]\n".repeat(100), "y".repeat(200_000));
    writer.write_all(part.as_bytes()).unwrap();
    let early = peak_kb();
    (0..60).for_each(|_| writer.write_all(part.as_bytes()).unwrap());
    writer.write_all(&vec![b'z'; 8 << 20]).unwrap();
    assert!(peak_kb() < early + 2000, "it grew from {early} kB to {} kB over 32 MB", peak_kb());
}
