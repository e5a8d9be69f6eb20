//! Listing tests, once per engine, with skips that are never passes.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::process::ExitCode;

use libtest_mimic::{Arguments, Completion, Trial};

use super::{Api, Engine, Lab};

#[derive(Clone, Copy)]
pub enum Engines {
    /// The scripted stand-in, or whatever the test sets up.
    StandIn,
    /// The newest Terraform, for what does not depend on the engine.
    One,
    /// Those that have `test` and `terraform_data`, and check the lock file before they use the cache.
    Modern,
    /// The newest OpenTofu, for what Terraform does not have.
    Tofu,
    Every,
}

/// Where a test runs, and when.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    /// It mostly waits, so it starts first and the others fill that time.
    Waits,
    /// It costs too much for a working loop. `.ci/run` has it.
    Slow,
    /// It costs a minute of CPU or more, or repeats another. Only `make test-full` has it.
    Full,
    Usual,
    /// It plays a host that keeps its times, so it does not share the machine with compilers and servers.
    Timed,
}

pub struct Case {
    pub file: &'static str,
    pub name: &'static str,
    pub engines: Engines,
    pub tier: Tier,
    pub test: fn(&Lab),
}

inventory::collect!(Case);

/// `cases! { Every: a, b; StandIn, Slow: c; }` registers the file's tests, each with its [`Engines`] and any [`Tier`].
macro_rules! cases {
    ($($engines:ident $(, $tier:ident)?: $($test:ident),+;)+) => {
        $(cases!(@group $engines, [$(Tier::$tier,)? Tier::Usual][0], $($test)+);)+
    };
    (@group $engines:ident, $tier:expr, $($test:ident)+) => {
        $(inventory::submit!(Case { file: module_path!(), name: stringify!($test), engines: Engines::$engines, tier: $tier, test: $test });)+
    };
}

pub fn run_all() -> ExitCode {
    let mut cases: Vec<&Case> = inventory::iter::<Case>.into_iter().collect();
    cases.sort_by_key(|case| (case.tier, case.file, case.name));
    let run = |cases: &[&Case]| {
        libtest_mimic::run(&Arguments::from_args(), cases.iter().flat_map(|case| case.trials()).collect())
    };
    let (most, timed) = cases.split_at(cases.partition_point(|case| case.tier != Tier::Timed));
    let most = run(most);
    Api::stop_shared();
    let timed = run(timed);
    Api::stop_shared();
    if most.has_failed() { most.exit_code() } else { timed.exit_code() }
}

/// Under `make test-full`. Otherwise a test for several engines runs on one, and has one round.
pub fn is_full() -> bool {
    std::env::var_os("TEST_FULL").is_some()
}

struct Skip {
    reason: String,
    fails_in_ci: bool,
}

/// Ends the test as skipped, because something that `.ci/run` installs is missing.
pub fn skip(reason: &str) -> ! {
    // The soak and the benchmark have no runner to report it.
    assert_eq!(env!("CARGO_CRATE_NAME"), "behaviour", "cannot run: {reason}");
    resume_unwind(Box::new(Skip { reason: reason.to_owned(), fails_in_ci: true }))
}

/// The same, for what CI may lack too.
pub fn ignore(reason: &str) -> ! {
    resume_unwind(Box::new(Skip { reason: reason.to_owned(), fails_in_ci: false }))
}

impl Case {
    fn trials(&self) -> Vec<Trial> {
        let Self { file, name, engines, tier, test } = *self;
        let file = file.trim_start_matches("behaviour::");
        let labels = match engines {
            Engines::Every if !is_full() => Engine::labels(Engines::One),
            // The last is OpenTofu, which the other tests leave out.
            Engines::Modern if !is_full() => Vec::from_iter(Engine::labels(engines).pop()),
            _ => Engine::labels(engines),
        };
        let trial = |label: Option<String>| {
            let name = format!("{file}::{name}{}", label.as_ref().map(|label| format!("@{label}")).unwrap_or_default());
            Trial::ignorable_test(name, move || {
                let outcome = catch_unwind(AssertUnwindSafe(|| {
                    match tier {
                        Tier::Full if !is_full() => ignore("it is long, or repeats another: `make test-full` runs it"),
                        Tier::Slow if !is_full() && std::env::var_os("TEST_SLOW").is_none() => {
                            ignore("it is slow: `make test-slow` and CI run it")
                        }
                        _ => {}
                    }
                    let mut lab = Lab::new(label.as_deref().map_or_else(Engine::stand_in, Engine::real));
                    // The AWS provider needs its collector.
                    lab.is_thrifty = file.starts_with("recover") && tier != Tier::Full;
                    test(&lab)
                }));
                match outcome.map_err(|panic| panic.downcast::<Skip>()) {
                    Ok(()) => Ok(Completion::Completed),
                    Err(Ok(skip)) if skip.fails_in_ci && std::env::var("CI").is_ok_and(|ci| ci == "true") => {
                        Err(format!("cannot run: {}", skip.reason).into())
                    }
                    Err(Ok(skip)) => Ok(Completion::ignored_with(skip.reason)),
                    Err(Err(panic)) => resume_unwind(panic),
                }
            })
        };
        if labels.is_empty() { vec![trial(None)] } else { labels.into_iter().map(Some).map(trial).collect() }
    }
}
