//! Listing tests, once per engine, with skips that are never passes.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use libtest_mimic::{Completion, Trial};

use super::{Engine, Lab};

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

pub struct Case(pub Engines, pub &'static str, pub fn(&Lab));

/// `cases! { Every: a, b; StandIn: c; }` defines the file's `cases()`.
macro_rules! cases {
    ($($engines:ident: $($test:ident),+;)+) => {
        pub fn cases() -> Vec<Case> {
            vec![$($(Case(Engines::$engines, stringify!($test), $test)),+),+]
        }
    };
}

/// Under `make test-full`. Otherwise a test for several engines runs on one, and has one round.
pub fn is_full() -> bool {
    std::env::var_os("TEST_FULL").is_some()
}

/// Left to `make test-full`: each costs a minute of CPU or more, or repeats another.
const FULL_ONLY: [&str; 11] = [
    "awkward_aws_types_come_back_equal",
    "a_database_in_modules_comes_back_equal",
    "what_an_import_would_lose_or_expose_is_kept_or_named",
    "a_recover_that_is_killed_at_each_step_leaves_the_old_state_or_the_repaired_one",
    "cargo_installs_it_from_git",
    "cargo_installs_it_from_the_crate",
    "it_builds_tfleash_from_its_own_checkout",
    "a_stack_that_lost_all_its_state_comes_back",
    "with_no_record_what_has_a_name_comes_back",
    "seeds_24_to_29_break_no_promise",
    "seeds_30_to_35_break_no_promise",
];

struct Skip(String);

/// Ends the test as skipped.
pub fn skip(reason: &str) -> ! {
    // The soak and the benchmark have no runner to report it.
    assert_eq!(env!("CARGO_CRATE_NAME"), "behaviour", "cannot run: {reason}");
    resume_unwind(Box::new(Skip(reason.to_owned())))
}

impl Case {
    pub fn trials(self, file: &str) -> Vec<Trial> {
        let Self(engines, name, test) = self;
        let labels = match engines {
            Engines::Every if !is_full() => Engine::labels(Engines::One),
            // The last is OpenTofu, which the other tests leave out.
            Engines::Modern if !is_full() => Vec::from_iter(Engine::labels(engines).pop()),
            _ => Engine::labels(engines),
        };
        if !is_full() && FULL_ONLY.contains(&name) {
            return Vec::new();
        }
        let trial = |label: Option<String>| {
            let name = format!("{file}::{name}{}", label.as_ref().map(|label| format!("@{label}")).unwrap_or_default());
            Trial::ignorable_test(name, move || {
                let outcome = catch_unwind(AssertUnwindSafe(|| {
                    test(&Lab::new(label.as_deref().map_or_else(Engine::stand_in, Engine::real)))
                }));
                match outcome.map_err(|panic| panic.downcast::<Skip>()) {
                    Ok(()) => Ok(Completion::Completed),
                    Err(Ok(skip)) if std::env::var("CI").is_ok_and(|ci| ci == "true") => {
                        Err(format!("cannot run: {}", skip.0).into())
                    }
                    Err(Ok(skip)) => Ok(Completion::ignored_with(skip.0)),
                    Err(Err(panic)) => resume_unwind(panic),
                }
            })
        };
        if labels.is_empty() { vec![trial(None)] } else { labels.into_iter().map(Some).map(trial).collect() }
    }
}
