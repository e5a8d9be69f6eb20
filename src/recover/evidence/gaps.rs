//! Saying what an incomplete record does not cover. Each of these lines makes `recover` exit 1.

use crate::message::count;
use crate::recover::engine::plan::Plan;
use crate::recover::evidence::dead_run::DeadRun;
use crate::recover::evidence::uncovered;

/// If `recover` `looks_by_name`, that search closes a gap, and its verdicts speak for it.
pub fn describe(dead: &[DeadRun], plan: &Plan, looks_by_name: bool) -> Vec<String> {
    let has_log = dead.iter().any(|run| run.record.run.log.is_some() && !run.is_known_only_by_its_lock());
    let describe = |run: &DeadRun| {
        if run.is_known_only_by_its_lock() {
            let advice = "give its log with --log, or look by name with --existing";
            return (!looks_by_name)
                .then(|| format!("no journal or log here shows what the apply that left the lock had done; {advice}"));
        }
        if !uncovered(run, plan).is_empty() {
            let advice = "--in-flight looks by name for whatever the record does not cover";
            return (!looks_by_name).then(|| format!("{}; {advice}", gap_in(run)));
        }
        let is_blank = !run.history.has_changes() && run.history.announced.is_none();
        let is_answered_by_the_log = has_log && run.record.run.log.is_none();
        (is_blank && !is_answered_by_the_log).then(|| {
            format!(
                "{}; the plan has nothing left to look for, so if an apply has run since, look for duplicates by hand, \
                 and then use --forget",
                gap_in(run)
            )
        })
    };
    dead.iter().filter(|run| !run.is_complete).filter_map(describe).collect()
}

fn gap_in(run: &DeadRun) -> String {
    match (&run.record.run.log, run.history.announced) {
        (Some(_), Some(announced)) => {
            format!(
                "the log shows {} of the {} that its plan announced",
                run.history.creates.len(),
                count(announced, "create")
            )
        }
        (Some(_), None) => "the log does not show all that its run planned, so it may be cut off".to_owned(),
        (None, _) if !run.record.run.has_whole_journal() || run.record.is_behind() => {
            format!("the journal of {run}, may lack the last that the run did")
        }
        (None, _) => format!(
            "tfleash could not read all the progress of run {}, as under -concise; if it printed more, give its output with --log",
            run.id()
        ),
    }
}
