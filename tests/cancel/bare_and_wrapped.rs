//! Running one set-up bare and wrapped, to show that tfleash is never the worse of the two.

use std::path::Path;

use crate::support::*;

pub const CTRL_C: &str = "\x03";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Bare,
    Wrapped,
}

/// Runs `test` bare and then wrapped, each in a lab of its own.
pub fn both_ways(lab: &Lab, test: impl Fn(&Lab, Way)) {
    for way in [Way::Bare, Way::Wrapped] {
        afresh(lab, &format!("{way:?}"), |lab| test(lab, way));
    }
}

/// Runs `test` in a new lab, and names the `variant` if it fails.
pub fn afresh(lab: &Lab, variant: &str, test: impl FnOnce(&Lab)) {
    struct Named<'a>(&'a str);
    impl Drop for Named<'_> {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("in the variant: {}", self.0);
            }
        }
    }
    let _named = Named(variant);
    test(&Lab::new(lab.engine.clone()));
}

/// Runs `test` for the two ways in which a script names the engine: by its full path, and through `PATH`.
pub fn by_path_and_by_name(lab: &Lab, test: impl Fn(&Lab, &str)) {
    for engine in ["$ENGINE", lab.engine.name()] {
        afresh(lab, engine, |lab| test(lab, engine));
    }
}

impl Way {
    /// `program` itself, or tfleash with it as `TFLEASH_BINARY`.
    pub fn engine<'a>(self, lab: &'a Lab, program: &Path, args: &str) -> Cmd<'a> {
        let cmd = match self {
            Self::Bare => lab.cmd(program).args(args.split_whitespace()),
            Self::Wrapped => lab.wrapped(args).env("TFLEASH_BINARY", program),
        };
        cmd.env("ENGINE", &lab.engine.path).envs("TF_CLI_ARGS=-no-color")
    }

    /// A bash script, alone or under `tfleash --`. The engine is on `PATH`, and `$ENGINE` is its full path.
    pub fn script<'a>(self, lab: &'a Lab, body: &str) -> Cmd<'a> {
        let path = format!("{}:/usr/bin:/bin", lab.engine.path.parent().unwrap().display());
        let cmd = lab.shell(body).unset("TFLEASH_BINARY").env("PATH", path).envs("TF_CLI_ARGS=-no-color");
        match self {
            Self::Bare => cmd,
            Self::Wrapped => cmd.under([tfleash(), "--".into()]),
        }
    }

    /// The engine, whose output is `text`, had one interrupt, saved and unlocked. Only tfleash promises
    /// that nothing is left.
    #[track_caller]
    pub fn assert_in_order(self, lab: &Lab, backend: &Backend, text: &str) {
        assert_eq!(text.matches("Interrupt received").count(), 1, "{}", abridged(text));
        assert!(!text.contains("Two interrupts") && !text.contains("forced stop"), "{}", abridged(text));
        backend.assert_saved_and_unlocked();
        if self == Self::Wrapped {
            lab.assert_nothing_left();
        }
    }
}

/// Without the lines of numbers that the `wordy` module prints.
pub fn abridged(text: &str) -> String {
    text.lines().filter(|line| line.parse::<u32>().is_err()).collect::<Vec<_>>().join("\n")
}

/// Stdout and then stderr.
pub fn output(done: &Done) -> String {
    done.out() + &done.err
}

/// Waits for a run that must not succeed, and returns its output.
#[track_caller]
pub fn output_of_failure(run: Run) -> String {
    let done = run.wait();
    assert!(!done.status.success(), "{done:?}");
    output(&done)
}

/// The provider whose call hangs in the `stuck` module, and the `sleep` that it waits for.
pub fn stuck_call(lab: &Lab) -> (Proc, Proc) {
    let find = |name: &str| lab.processes().into_iter().find(|process| process.name == name);
    eventually("the call to hang", || find("sleep").is_some());
    let sleep = find("sleep").unwrap();
    let mut above = std::iter::successors(Some(sleep.clone()), |process| Proc::of(process.parent));
    (above.find(Proc::is_provider).unwrap(), sleep)
}
