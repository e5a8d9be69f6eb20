//! What the CI host will do when the job is cancelled.

use std::time::Duration;

use nix::sys::signal::Signal;

use crate::cancel::{DEFAULT_GRACE, Times};
use crate::config::{self, Limit, Settings};
use crate::sys::signals;

#[derive(Clone, Copy)]
pub struct Host {
    pub name: &'static str,
    /// Variables that are all set on this host.
    marks: &'static [&'static str],
    /// The time from its first signal to its SIGKILL.
    pub budget: fn() -> Option<Duration>,
    /// The time that is left once the step's shell has died.
    pub budget_after_parent: Option<Duration>,
    /// Whether its signal can stop short of tfleash, at a process above it.
    signals_only_the_top: bool,
    /// The name of the process that starts each step, where the host also puts its mark in each step's environment.
    worker: Option<&'static str>,
    pub annotates: bool,
}

/// How a job's own processes are told from those that run the host's agent.
#[derive(Clone, Copy)]
pub struct JobBounds {
    /// The host sets this for a step, and so for all that the step starts.
    pub variable: &'static str,
    /// The name of the process that starts the steps. It lasts as long as the job.
    pub worker: &'static str,
}

const UNKNOWN: Host = Host {
    name: "none recognised",
    marks: &[],
    budget: || None,
    budget_after_parent: None,
    signals_only_the_top: false,
    worker: None,
    annotates: false,
};

/// GitHub's runner descends from Azure's agent: SIGINT, 7.5 s, SIGTERM, 2.5 s, SIGKILL.
const RUNNER: Host = Host {
    budget: || Some(Duration::from_secs(10)),
    budget_after_parent: Some(Duration::from_secs(5)),
    signals_only_the_top: true,
    ..UNKNOWN
};

const HOSTS: [Host; 6] = [
    Host {
        name: "GitHub Actions",
        marks: &["GITHUB_ACTIONS"],
        worker: Some("Runner.Worker"),
        annotates: true,
        ..RUNNER
    },
    Host { name: "Azure Pipelines", marks: &["TF_BUILD"], worker: Some("Agent.Worker"), ..RUNNER },
    Host { name: "Buildkite", marks: &["BUILDKITE"], budget: buildkite_budget, ..UNKNOWN },
    Host {
        name: "GitLab on Kubernetes",
        marks: &["GITLAB_CI", "KUBERNETES_SERVICE_HOST"],
        signals_only_the_top: true,
        ..UNKNOWN
    },
    Host { name: "GitLab", marks: &["GITLAB_CI"], ..UNKNOWN },
    Host { name: "Jenkins", marks: &["JENKINS_URL"], ..UNKNOWN },
];

/// The agent announces its limit under one name in version 4 and another in version 3, whose default is 9 s.
fn buildkite_budget() -> Option<Duration> {
    let names = ["BUILDKITE_CANCEL_SIGNAL_TIMEOUT", "BUILDKITE_SIGNAL_GRACE_PERIOD_SECONDS"];
    let announced = names.iter().find_map(|name| config::duration(&config::word(name)?));
    Some(announced.unwrap_or(Duration::from_secs(9)))
}

fn is_set(name: &&str) -> bool {
    config::word(name).is_some_and(|word| config::switch(&word) != Some(false))
}

impl Host {
    pub fn detect() -> Self {
        HOSTS.into_iter().find(|host| host.marks.iter().all(is_set)).unwrap_or(UNKNOWN)
    }

    /// How long a stop may take here, under these settings.
    pub fn times(&self, settings: &Settings) -> Times {
        let budget = settings.budget.map_or_else(self.budget, Limit::duration);
        Times {
            grace: settings.grace.map_or(Some(DEFAULT_GRACE), Limit::duration),
            grace_is_set: settings.grace.is_some(),
            kill_after: settings.kill_after,
            budget,
            budget_after_parent: self.budget_after_parent.filter(|_| settings.budget.is_none()).or(budget),
            needs_evidence: self.budget_after_parent.is_some() && settings.budget.is_none(),
            // Nothing could wait for a run that has no journal.
            overtime: settings.overtime.filter(|_| settings.journal.is_some()),
        }
    }

    pub fn is_ci(&self) -> bool {
        !self.marks.is_empty() || is_set(&"CI")
    }

    pub fn follows_parent(&self, settings: &Settings) -> bool {
        // `nohup` ignores SIGHUP, and a script's `&` ignores SIGINT: such a run is meant to outlive its caller.
        let in_background = || signals::is_ignored(Signal::SIGHUP) || signals::is_ignored(Signal::SIGINT);
        settings.follow_parent.unwrap_or_else(|| self.signals_only_the_top && !in_background())
    }

    /// How far up the processes above tfleash are followed. `None` is all the way, as an explicit setting asks.
    pub fn job_bounds(&self, settings: &Settings) -> Option<JobBounds> {
        let worker = self.worker.filter(|_| settings.follow_parent.is_none())?;
        Some(JobBounds { variable: self.marks.first()?, worker })
    }
}
