//! `TFLEASH_JOURNAL_COPY` takes a journal to the next job's machine, as the examples show.

use std::time::{Duration, Instant};

use super::machine::{Machine, text_in};
use super::{assert_recovered, created_ids, lock_id};
use crate::support::*;

cases! {
    One, Slow: on_call_finishes_a_recovery_from_the_pipeline;
    Modern: a_fresh_runner_recovers_generated_names_from_the_copy;
    One: a_run_that_ended_in_order_does_not_look_dead_to_the_next_job, a_run_that_changes_nothing_copies_nothing,
        a_copy_never_proves_a_lock, a_copy_that_fails_costs_one_line, a_copy_that_hangs_costs_one_line_and_ten_seconds;
    One, Slow: after_a_forced_unlock_the_copy_stops_a_second_create;
    StandIn: the_last_copy_is_made_however_the_run_is_stopped, the_examples_have_the_commands_that_are_tested;
}

const COPY: &str = r#"rclone copy "$1" journals:example-journals/shop"#;
const DOWNLOAD: &str = r#"(umask 077 && rclone copy --update journals:example-journals/shop "$TFLEASH_JOURNAL")"#;
const RECOVER: &str = "sh recover.sh -var-file=prod.tfvars";
const PLAN: &str = "terraform plan -input=false -var-file=prod.tfvars -out=tfplan";
const APPLY: &str = "terraform apply -input=false tfplan";
const REMOTE: [&str; 3] = [
    "RCLONE_CONFIG_JOURNALS_TYPE=s3",
    "RCLONE_CONFIG_JOURNALS_ENV_AUTH=true",
    "RCLONE_CONFIG_JOURNALS_NO_CHECK_BUCKET=true",
];

/// What a journal has for each object that is finished.
const CREATED: &str = r#""action":"create","stage":"completed""#;

const COPY_TO_A_FOLDER: &str = r#"cp "$1" "$LAB/copies""#;

/// Jobs that keep their journals in a bucket on moto.
struct Pipeline<'a> {
    lab: &'a Lab,
    moto: Moto,
}

impl<'a> Pipeline<'a> {
    fn new(lab: &'a Lab) -> Self {
        lab.link(tool("rclone"), "installed/rclone");
        lab.link(tfleash(), "installed/tfleash");
        let moto = Moto::start();
        let bucket = format!("{}/example-journals", moto.url);
        lab.cmd(tool("curl")).args(["-sf", "--noproxy", "*", "-X", "PUT", &bucket]).ok();
        Self { lab, moto }
    }

    fn with_remote(&self, cmd: Cmd<'a>) -> Cmd<'a> {
        let path = format!("{}:/usr/bin:/bin:/usr/sbin:/sbin", self.lab.path("installed").display());
        cmd.env("PATH", path)
            .envs(&self.moto.envs())
            .envs(&REMOTE.join(" "))
            .env("RCLONE_CONFIG_JOURNALS_PROVIDER", "Other")
            .env("RCLONE_CONFIG_JOURNALS_ENDPOINT", &self.moto.url)
    }

    /// Downloads the journals, and then runs `steps`.
    fn job(&self, runner: &Machine<'a>, steps: &str) -> Cmd<'a> {
        let script = runner.wrapped("-- bash -eo pipefail -c").args([format!("{DOWNLOAD}\n{steps}")]);
        self.with_remote(script).env("TFLEASH_JOURNAL", runner.path("journals")).env("TFLEASH_JOURNAL_COPY", COPY)
    }

    /// All the text in the bucket.
    fn copies(&self) -> String {
        self.with_remote(self.lab.shell("rclone cat journals:example-journals/shop")).ok().out()
    }
}

fn a_fresh_runner_recovers_generated_names_from_the_copy(lab: &Lab) {
    const KINDS: &str = "configmaps,clusterroles";
    let (api, backend, pipeline) = (Api::shared(), Backend::start(), Pipeline::new(lab));
    let (name, env) = api.connect(lab, "objects");
    let runner = |name| Machine::new(lab, name, "objects", &backend.config());
    let apply = format!("{} apply -input=false -auto-approve", lab.engine.name());

    let lost = pipeline.job(&runner("runner-1"), &apply).envs(&env).spawn_until("waiting");
    lost.wait_until("the copy", |_| pipeline.copies().matches(CREATED).count() == 6);
    lab.kill_everything();
    // On a busy machine the engine may have had time to save some.
    backend.forget_state();
    let made = api.uids(KINDS, &name);
    assert_eq!(made.len(), 6);

    let recover = format!("tfleash self recover --unlock={}", lock_id(&backend));
    pipeline.job(&runner("runner-2").with_open_gate(), &recover).envs(&env).ok();
    let state = String::from_utf8(backend.state()).unwrap();
    made.iter().for_each(|uid| assert_has(&state, uid));

    let next = pipeline.job(&runner("runner-3").with_open_gate(), &apply).envs(&env).ok();
    assert_has(&next.out(), "0 added, 0 changed, 0 destroyed");
    assert_eq!((next.messages(), api.uids(KINDS, &name)), (Vec::new(), made));
}

/// The pipeline of the examples, from the kill to the clean apply. Each job has a fresh runner.
fn on_call_finishes_a_recovery_from_the_pipeline(lab: &Lab) {
    const LATE: &str = r#"
variable "tier" {}
resource "kubernetes_config_map" "late" {
  depends_on = [data.external.gate]
  metadata { generate_name = "${var.name}-" }
  data = { tier = var.tier }
}
"#;
    let (api, backend, pipeline) = (Api::shared(), Backend::start(), Pipeline::new(lab));
    let (name, env) = api.connect(lab, "objects");
    let runner = |name| {
        lab.write(format!("{name}/work/late.tf"), LATE);
        lab.write(format!("{name}/work/prod.tfvars"), "tier = \"gold\"\n");
        lab.install(&repo().join("examples/recover.sh"), format!("{name}/work/recover.sh"));
        Machine::new(lab, name, "objects", &backend.config())
    };
    let plan = |runner: &Machine<'_>, recover: &str, dead_lock: &str| {
        let steps = format!("{RECOVER}\n{PLAN}\ncp tfplan $LAB");
        pipeline.job(runner, &steps).envs(&env).env("RECOVER", recover).env("DEAD_LOCK", dead_lock).run()
    };
    let apply = format!("cp $LAB/tfplan .\n{APPLY}");

    plan(&runner("plan-1"), "", "").expect(0);
    let lost = pipeline.job(&runner("apply-1"), &apply).envs(&env).spawn_until("waiting");
    lost.wait_until("the copy", |_| pipeline.copies().matches(CREATED).count() == 6);
    lab.kill_everything();
    backend.forget_state();
    let (made, lock) = (api.uids("configmaps", &name), lock_id(&backend));

    let next = |name| runner(name).with_open_gate();
    let refused = next("plan-2");
    assert_has(&plan(&refused, "none", "").expect(1).err, &format!("--unlock={lock}"));
    plan(&refused, "forget", &lock).expect(2);
    assert_has(&plan(&refused, "dry-run", &lock).expect(1).out(), "can be imported");
    plan(&refused, "$(touch ran)", "").expect(2);
    plan(&refused, "repair", "x --forget; $(touch ran)").expect(1);
    assert!(!refused.path("work/ran").exists() && lock_id(&backend) == lock);

    let said = plan(&next("plan-3"), "repair", &format!(" {lock} ")).expect(1).out();
    assert_has(&said, "tfleash self recover --in-flight -- -var-file=prod.tfvars");
    let said = plan(&next("plan-4"), "in-flight", "").expect(1).out();
    assert_has(&said, "kubernetes_config_map.late");
    assert_has(&said, "tfleash self recover --forget");
    assert_has(&plan(&next("plan-5"), "forget", "").expect(0).out(), "1 to add, 0 to change, 0 to destroy");

    let applied = pipeline.job(&next("apply-2"), &apply).envs(&env).ok();
    assert_eq!(applied.messages(), [""; 0]);
    let now = api.uids("configmaps", &name);
    assert!(now.len() == made.len() + 1 && made.iter().all(|uid| now.contains(uid)), "{made:?} {now:?}");
}

fn a_run_that_ended_in_order_does_not_look_dead_to_the_next_job(lab: &Lab) {
    let (backend, pipeline) = (Backend::start(), Pipeline::new(lab));
    let runner = |name| Machine::new(lab, name, "killed", &backend.config()).with_open_gate();
    let applied = pipeline.job(&runner("runner-1"), "terraform apply -auto-approve").ok();
    assert_eq!(applied.messages(), [""; 0]);

    // Had that run died, its objects would now count as lost.
    backend.forget_state();
    let next = runner("runner-2");
    let done = pipeline.job(&next, "terraform plan; tfleash self recover").ok();
    assert_has(&done.out(), "nothing is known to be missing");
    assert_eq!((done.messages(), backend.state()), (Vec::new(), Vec::new()));
    let ids = created_ids(&applied.out());
    assert_eq!(ids.len(), 3);
    ids.iter().for_each(|id| assert_has(&text_in(&next.path("journals")), id));
    assert_eq!(lab.shell("find $LAB/runner-2/journals -perm /077").ok().out(), "", "others can read these");
}

fn a_run_that_changes_nothing_copies_nothing(lab: &Lab) {
    let _backend = lab.prepare("quick");
    let copies = |args: &str| {
        lab.write("calls", "");
        lab.wrapped(args).env("TFLEASH_JOURNAL_COPY", "echo >>$LAB/calls").ok();
        lab.read("calls").len()
    };
    assert_eq!(copies("plan"), 0);
    assert!(copies("apply -auto-approve") > 0);
    for args in ["init", "apply -auto-approve", "state list", "self recover"] {
        assert_eq!(copies(args), 0, "{args}");
    }
    assert!(copies("destroy -auto-approve") > 0);
}

/// The runner is lost before its last create. A copy may lag, so it cannot show that this was never begun.
fn after_a_forced_unlock_the_copy_stops_a_second_create(lab: &Lab) {
    const LATE: &str = r#"
resource "kubernetes_config_map" "late" {
  depends_on = [data.external.gate]
  metadata { name = "${var.name}-late" }
}
"#;
    let (api, backend, copies) = (Api::shared(), Backend::start(), lab.mkdir("copies"));
    let (name, env) = api.connect(lab, "objects");
    let runner = |name| {
        lab.write(format!("{name}/work/late.tf"), LATE);
        Machine::new(lab, name, "objects", &backend.config())
    };
    let apply = runner("runner-1").wrapped("apply -auto-approve").env("TFLEASH_JOURNAL_COPY", COPY_TO_A_FOLDER);
    let lost = apply.envs(&env).spawn_until("waiting");
    lost.wait_until("the copy", |_| text_in(&copies).matches(CREATED).count() == 6);
    lab.kill_everything();
    backend.forget_state();
    backend.set_lock(&Value::Null);
    let made = api.uids("configmaps", &name);

    let next = runner("runner-2").with_open_gate();
    let job = |args: &str| next.wrapped(args).envs(&env).env("TFLEASH_JOURNAL", &copies);
    assert_has(&job("apply -auto-approve").run().expect(125).err, "run `tfleash self recover` to repair the state");
    assert_eq!(api.uids("configmaps", &name), made);
    let said = job("self recover").run().expect(1).out();
    assert_has(&said, "kubernetes_config_map.late: the record does not show whether it was created");
    assert_has(&job("self recover --in-flight").ok().out(), "kubernetes_config_map.late: the provider finds no such");
    assert_has(&job("apply -auto-approve").ok().out(), "1 added, 0 changed, 0 destroyed");
    assert_eq!(api.uids("configmaps", &name).len(), made.len() + 1);
}

/// Not even on the machine that made it: a live run holds the file lock of its journal, but not of a copy.
fn a_copy_never_proves_a_lock(lab: &Lab) {
    let backend = lab.prepare("killed");
    let copies = lab.mkdir("copies");
    let apply = lab.wrapped("apply -auto-approve").env("TFLEASH_JOURNAL_COPY", COPY_TO_A_FOLDER);
    let run = apply.spawn_until("waiting").wait_for("gate: Reading");
    let ids = created_ids(&run.text());
    let run = run.wait_until("the copy", |_| ids.iter().all(|id| text_in(&copies).contains(id)));
    lab.kill_everything();
    lab.write("work/go", "");
    backend.forget_state();

    let recover = |args: &str| lab.wrapped(&format!("self recover {args}")).env("TFLEASH_JOURNAL", &copies);
    let lock = backend.lock();
    assert_has(&recover("--unlock").run().expect(1).out(), "is not proven dead");
    assert_eq!((backend.lock(), backend.state()), (lock, Vec::new()));
    recover(&format!("--unlock={}", lock_id(&backend))).ok();
    assert_recovered(&backend, &run.text());
}

fn the_last_copy_is_made_however_the_run_is_stopped(lab: &Lab) {
    type Stop = fn(&Run);
    let stops: [(&str, Stop); 4] = [
        ("apply", |run| run.signal_group(SIGTERM)),
        ("-- terraform apply", |run| run.signal_group(SIGTERM)),
        ("apply", |run| keeper_of(run).children()[0].signal(SIGKILL)),
        ("apply", |run| keeper_of(run).signal(SIGKILL)),
    ];
    for (number, (args, stop)) in stops.into_iter().enumerate() {
        let lab = &Lab::new(lab.engine.clone());
        let copies = lab.mkdir("copies");
        let engine = format!("echo 'aws_vpc.main: Creating...'; exec {:?}", lab.engine.path);
        let run = lab.scripted(&engine, args).env("TFLEASH_JOURNAL_COPY", COPY_TO_A_FOLDER).spawn_until("ready");
        let run = run.wait_until("the first copy", |_| text_in(&copies).contains("aws_vpc.main"));
        stop(&run);
        // A keeper's death alone does not end the run.
        run.signal(SIGTERM);
        let done = run.wait();
        assert!(text_in(&copies).contains(r#""ended""#), "stop {number}: {done:?}");
        assert_lacks(&done.err, "TFLEASH_JOURNAL_COPY");
        lab.wait_until_empty();
    }
}

/// The front has the copier as a child too.
fn keeper_of(run: &Run) -> Proc {
    run.top.children().into_iter().find(|child| !child.name.starts_with("tfleash-")).unwrap()
}

fn a_copy_that_fails_costs_one_line(lab: &Lab) {
    let backend = lab.prepare("quick");
    let apply = lab.wrapped("apply -auto-approve").env("TFLEASH_JOURNAL_COPY", "echo token; echo token >&2; exit 3");
    let done = apply.ok();
    let [warning] = done.err.lines().collect::<Vec<_>>().try_into().unwrap();
    assert_has(warning, "TFLEASH_JOURNAL_COPY failed (status 3)");
    assert_lacks(&(done.out() + &done.err), "token");
    backend.assert_saved_and_unlocked();
}

fn a_copy_that_hangs_costs_one_line_and_ten_seconds(lab: &Lab) {
    let backend = lab.prepare("quick");
    let run = lab.wrapped("apply -auto-approve").env("TFLEASH_JOURNAL_COPY", "sleep 300; true").spawn();
    let run = run.wait_for("Apply complete!");
    let began = Instant::now();
    let done = run.wait().expect(0);
    // The rest is for the engine's own exit, on a busy machine.
    assert!(began.elapsed() < Duration::from_secs(10 + 3), "it took {:?}", began.elapsed());
    let [warning] = done.err.lines().collect::<Vec<_>>().try_into().unwrap();
    assert_has(warning, "TFLEASH_JOURNAL_COPY failed (it did not end in time)");
    backend.assert_saved_and_unlocked();
    lab.wait_until_empty();
    assert_eq!(lab.path("tmp").read_dir().unwrap().count(), 0, "a copy of the journal is left");
}

fn the_examples_have_the_commands_that_are_tested(_: &Lab) {
    let example = |name: &str| std::fs::read_to_string(repo().join("examples").join(name)).unwrap();
    let (workflow, job) = (example("github-actions.yml"), example("kubernetes-recover-job.yaml"));
    assert_has(&workflow, &format!("TFLEASH_JOURNAL_COPY: {COPY}\n"));
    assert_has(&job, &format!("- name: TFLEASH_JOURNAL_COPY\n              value: {COPY}\n"));
    for text in [&workflow, &job] {
        [DOWNLOAD, RECOVER, PLAN, APPLY].iter().for_each(|step| assert_has(text, &format!(" {step}\n")));
        let settings = text.replace("\n              value:", ":").replace('"', "").replace(": ", "=");
        REMOTE.iter().for_each(|setting| assert_has(&settings, setting));
    }
}
