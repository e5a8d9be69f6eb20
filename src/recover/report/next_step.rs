//! The command that a report ends with.

use super::{Advice, Findings, Verdict};
use crate::invocation::flag_name;
use crate::journal::Run;
use crate::recover::Args;
use crate::recover::lock::LockState;
use crate::recover::site::Site;

pub struct NextStep {
    /// What has to be so first, or just `next`.
    pub when: String,
    pub command: String,
}

impl NextStep {
    /// `job` is the latest dead run.
    pub fn after(found: &Findings, args: &Args, site: &Site, job: Option<&Run>) -> Option<Self> {
        let has = |advice| found.resources.iter().any(|resource| resource.advice == Some(advice));
        let can_be_written = found.resources.iter().any(|resource| resource.verdict == Verdict::WillImport);
        let by_id = found.lock.lock.as_ref().map(|lock| format!("--unlock={}", lock.id)).unwrap_or_default();
        let (when, flag) = match found.lock.state {
            LockState::Held => ("if the run that holds the lock is dead", &*by_id),
            LockState::Dead if found.lock.owner.is_some() => ("next", "--unlock"),
            LockState::Dead => ("next", &*by_id),
            _ if can_be_written || found.lacks_variables => ("next", ""),
            _ if has(Advice::LookByName) => ("next", "--in-flight"),
            _ if found.needs_a_person() && !found.runs.is_empty() => ("once you have dealt with all that", "--forget"),
            _ => return None,
        };

        let mut words = vec!["tfleash".to_owned(), "self".to_owned(), "recover".to_owned()];
        if flag != "--forget" {
            words.extend(args.log.iter().map(|file| format!("--log={}", file.display())));
            words.extend(args.in_flight.then(|| "--in-flight".to_owned()));
            words.extend(args.existing.then(|| "--existing".to_owned()));
        }
        let names_a_journal = args.log.is_none();
        words.extend(
            args.run.iter().filter(|_| flag != "--forget" || names_a_journal).map(|run| format!("--run={run}")),
        );
        words.extend((!flag.is_empty()).then(|| flag.to_owned()));

        // A value may be a secret. What came in the environment will come from there again.
        let typed = site.typed_flags.iter().filter(|flag| flag_name(flag) != "var");
        let jobs = job.into_iter().flat_map(|job| &job.file_flags).filter(|_| site.typed_flags.is_empty());
        let plan_flags: Vec<String> = typed.chain(jobs).cloned().collect();
        words.extend((!plan_flags.is_empty()).then(|| "--".to_owned()));
        let had_values = job.is_some_and(|job| job.inputs.as_ref().is_some_and(|inputs| inputs.has_values));
        let values = match flag {
            "--forget" => "",
            _ if had_values || site.typed_flags.iter().any(|flag| flag_name(flag) == "var") => {
                ", with the job's -var flags added after `--`"
            }
            _ if found.lacks_variables && !job.is_some_and(Run::has_var_files) => {
                ", on the job's commit, with its TF_VAR_ settings, and with its plan's -var and -var-file flags after `--`"
            }
            _ => "",
        };
        Some(Self {
            when: format!("{when}{values}"),
            command: crate::message::command(words.iter().chain(&plan_flags)),
        })
    }
}
