//! What protecting the plugin cache costs, and saves.

use std::fs;

use crate::support::*;
use crate::{medians, ratio_row, row, time};

const AWS: &str =
    "terraform {\n required_providers {\n aws = { source = \"registry.terraform.io/hashicorp/aws\" }\n }\n}\n";

pub fn warm_init() {
    for label in Engine::labels(Engines::Every) {
        let lab = Lab::new(Engine::real(&label));
        let cache = lab.use_cache();
        ["small", "unlocked"].iter().for_each(|dir| lab.job(dir, ""));
        lab.write("aws/main.tf", AWS);
        let peaks = ["small", "aws"].map(|dir| peak_memory(&lab, dir));
        compare(&lab, "warm `init`", "small", "", 31);
        compare(&lab, "with the AWS provider", "aws", "", 5);
        compare(&lab, "with no lock file", "unlocked", "", 21);

        let platform = packages_in(&cache)[0].file_name().unwrap().to_owned();
        let binary = lab.script("filler", "");
        for index in 0..1000 {
            let package =
                lab.mkdir(cache.join(format!("example.com/acme/p{}/1.0.{}", index / 10, index % 10)).join(&platform));
            fs::copy(&binary, package.join(format!("terraform-provider-p{}", index / 10))).unwrap();
        }
        compare(&lab, "with 1,000 other packages", "small", "", 31);
        compare(&lab, "with those, and may-break", "small", "TF_PLUGIN_CACHE_MAY_BREAK_DEPENDENCY_LOCK_FILE=1", 21);
        let [small, aws] = peaks;
        let target = Some(("no growth beyond 0.5 MB", aws - small < 500));
        row(
            &format!("{label}: peak memory, publishing AWS"),
            &format!("{aws} kB"),
            &format!("a 28 MB one: {small} kB"),
            &format!("{:+} kB", aws - small),
            target,
        );
    }
}

/// As in a fresh checkout: the cache is warm, and there is no data directory.
fn compare(lab: &Lab, figure: &str, dir: &str, env: &str, rounds: usize) {
    let mut commands =
        [lab.wrapped("init"), lab.bare("init")].map(|cmd| cmd.dir(dir).envs(env).unset("TFLEASH_REPORT").command());
    let [own, bare] = medians(rounds, |index| {
        let _ = fs::remove_dir_all(lab.path(dir).join(".terraform"));
        let _ = fs::remove_file(lab.path("unlocked/.terraform.lock.hcl"));
        time(&mut commands[index])
    });
    lab.wrapped("init").dir(dir).ok();
    ratio_row(&format!("{}: {figure}", lab.engine.label), own, ("bare", bare), Some(1.1));
}

/// The keeper's, over a cold `init`, in kB.
fn peak_memory(lab: &Lab, dir: &str) -> i64 {
    let run = lab.wrapped("init").dir(dir).spawn().wait_until("the keeper", |run| !run.top.children().is_empty());
    let (status, mut peak) = (format!("/proc/{}/status", run.keeper().pid), 0);
    while let Some((_, rest)) = fs::read_to_string(&status).unwrap_or_default().split_once("VmHWM:") {
        peak = rest.split_whitespace().next().unwrap().parse().unwrap();
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    run.wait().expect(0);
    peak
}

pub fn downloads() {
    for label in Engine::labels(Engines::Every) {
        let [own, bare] = ["$TFLEASH", "$ENGINE"].map(|program| {
            let lab = Lab::new(Engine::real(&label));
            let (_, lock_file) = (lab.use_cache(), lab.lock_file_of("quick"));
            let dirs = Vec::from_iter((0..8).map(|job| format!("job{job}")));
            dirs.iter().for_each(|dir| lab.job(dir, &lock_file));
            let runs: Vec<Run> = dirs
                .iter()
                .map(|dir| lab.shell(&format!("{program} init && {program} plan")).dir(dir).spawn())
                .collect();
            let jobs: Vec<Done> = runs.into_iter().map(Run::wait).collect();
            let count = |is_one: fn(&&Done) -> bool| jobs.iter().filter(is_one).count();
            (count(|job| job.out().contains("- Installing ")), count(|job| !job.status.success()))
        });
        let text = |(downloads, failed)| format!("{downloads}, with {failed} jobs failed");
        row(
            &format!("{label}: downloads by eight cold jobs"),
            &text(own),
            &format!("bare {}", text(bare)),
            "",
            Some(("one", own == (1, 0))),
        );
    }
}
