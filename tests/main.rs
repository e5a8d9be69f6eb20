//! tfleash's behaviour, through the built binary. One file per behaviour, and a test's name states a promise.
//!
//! A test with `@ENGINE` in its name runs a real engine. One that cannot run here is reported as ignored,
//! with the reason, and fails if `CI=true`.

/// Each list of files is a pass of its own.
macro_rules! behaviours {
    ($([$($file:ident)*])*) => {
        $($(#[cfg(target_os = "linux")] mod $file;)*)*

        #[cfg(target_os = "linux")]
        fn main() -> std::process::ExitCode {
            let passes = [$({
                let mut trials = Vec::new();
                $(trials.extend($file::cases().into_iter().flat_map(|case| case.trials(stringify!($file))));)*
                libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials)
            }),*];
            passes.iter().find(|pass| pass.has_failed()).unwrap_or(&passes[0]).exit_code()
        }
    };
}

#[cfg(target_os = "linux")]
#[macro_use]
mod support;

behaviours! {
    // The slowest come first, so that the others fill the time that those spend waiting.
    [cache_parallel forcing shipping kubernetes script terragrunt container state cache_kills cache_faults cache
     cache_config holders prune output report own_commands terminal crash pid1 passthrough finding settings]
    // These play a host that keeps its times, so they do not share the machine with compilers and servers.
    [hosts soak cancel]
}

#[cfg(not(target_os = "linux"))]
fn main() {
    println!("skipped: the behaviour tests need Linux, for /proc and PID namespaces");
    assert_ne!(std::env::var("CI").as_deref(), Ok("true"), "a skipped test fails in CI");
}
