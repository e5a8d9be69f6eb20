//! tfleash's behaviour, through the built binary. One file per behaviour, and a test's name states a promise.
//!
//! A test with `@ENGINE` in its name runs a real engine. One that cannot run here is reported as ignored,
//! with the reason, and fails if `CI=true`.

macro_rules! behaviours {
    ($($file:ident)*) => {
        $(#[cfg(target_os = "linux")] mod $file;)*

        #[cfg(target_os = "linux")]
        fn main() -> std::process::ExitCode {
            let mut trials = Vec::new();
            $(trials.extend($file::cases().into_iter().flat_map(|case| case.trials(stringify!($file))));)*
            libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials).exit_code()
        }
    };
}

#[cfg(target_os = "linux")]
#[macro_use]
mod support;

// The slowest come first, so that the others fill the time that those spend waiting.
behaviours! {
    cache_parallel forcing shipping kubernetes hosts soak script terragrunt container state cache_kills cache_faults cache
    cache_config holders prune output report own_commands terminal cancel crash pid1 passthrough finding settings
}

#[cfg(not(target_os = "linux"))]
fn main() {
    println!("skipped: the behaviour tests need Linux, for /proc and PID namespaces");
    assert_ne!(std::env::var("CI").as_deref(), Ok("true"), "a skipped test fails in CI");
}
