//! Recovery from a run that was killed outright. It has one rule: every object that a dead run may have created is in
//! state, shown to be gone, or named to a person. Missing evidence means "unknown", never "nothing happened".
//!
//! ```text
//! journal or log ──► evidence ──┐
//! state pull ──────► state ─────┼──► restore ──► check ──► one push ──► report
//! plan ────────────► engine ────┘
//! ```
//!
//! `self recover` does all of that ([`recovery`]), on a private copy until the push. The [`Guard`] runs before any
//! apply, and only compares.

mod address;
mod engine;
mod evidence;
mod guard;
mod lock;
mod log;
mod recovery;
mod report;
mod restore;
pub mod saved_plan;
mod site;
mod state;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub use guard::Guard;
pub use recovery::Confirm;
pub use report::Findings;

use crate::config::Settings;
use crate::engine::Engine;
use crate::failure::{Failure, Pause};
use crate::journal::Copier;
use crate::message::count;
use engine::runner::Runner;
use evidence::sources::Sources;
use recovery::Recovery;
use site::Site;

#[derive(clap::Args)]
pub struct Args {
    /// Also read what happened from a job's log, or from stdin if FILE is `-`
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Use only this run: an ID that `status` shows, or with --log the number that `recover` gave a run in the log
    #[arg(long, value_name = "RUN")]
    run: Option<String>,
    /// Release the state lock if it is proven to be a dead run's, or if it has this ID
    #[arg(long, value_name = "ID")]
    unlock: Option<Option<String>>,
    /// Look by name for what may have been created, and import it. It may be someone else's, or unhealthy
    #[arg(long)]
    in_flight: bool,
    /// The same for everything that the plan would create. It needs no journal and no log
    #[arg(long)]
    existing: bool,
    /// Show what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// You have dealt with this state's dead runs: stop reporting them
    #[arg(long, conflicts_with_all = ["log", "unlock", "in_flight", "existing"])]
    forget: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// The job's flags that a plan needs, such as -var-file=prod.tfvars
    #[arg(last = true, value_name = "PLAN FLAGS")]
    flags: Vec<OsString>,
}

impl Args {
    fn looks_by_name(&self) -> bool {
        self.in_flight || self.existing
    }

    /// The ID of `--unlock=ID`.
    fn named_lock(&self) -> Option<&str> {
        self.unlock.as_ref()?.as_deref().map(str::trim)
    }
}

/// `confirm` is asked before anything is written.
pub fn run(
    invoked: &Path,
    settings: &Settings,
    args: &Args,
    pause: Pause,
    confirm: Confirm,
) -> Result<Findings, Failure> {
    let site = Site::here(&args.flags)?;
    let mut copier = Copier::start(settings.journal_copy.as_deref().filter(|_| !args.dry_run));
    let sources = Sources::read(&site, settings.journal.as_deref(), args)?;
    let findings = if args.forget {
        forget(sources, args.dry_run, &mut copier)
    } else {
        let (invoked, engine) = find_engine(invoked, settings, &sources)?;
        let runner = Runner::new(invoked, engine, &site.invocation, pause);
        let findings = Findings { engine, ..Findings::default() };
        Recovery { site: &site, args, runner: &runner, sources, findings }.run(confirm, &mut copier)?
    };
    copier.finish();
    Ok(findings)
}

/// The engine of the latest dead run, or else the one that Terragrunt tells its hooks of, unless `TFLEASH_BINARY` names
/// one. Also returns the name that leads tfleash to it.
fn find_engine<'a>(
    invoked: &'a Path,
    settings: &Settings,
    sources: &Sources,
) -> Result<(&'a Path, &'static str), Failure> {
    let find =
        |name: &'a Path| Engine::find(name, &[], settings.binary.as_deref()).map(|engine| (name, engine.label()));
    let named = sources
        .distant
        .iter()
        .chain(&sources.dead)
        .rev()
        .find_map(|run| crate::engine::NAMES.into_iter().find(|name| *name == run.record.run.engine));
    let terragrunts = std::env::var_os("TG_CTX_TF_PATH").and_then(|path| {
        let program = Path::new(&path).file_name()?.to_str()?;
        crate::engine::NAMES.into_iter().find(|name| program.contains(name))
    });
    match (find(invoked), named.or(terragrunts)) {
        (Ok((_, usual)), Some(named)) if usual != named => find(Path::new(named)),
        (usual, _) => usual,
    }
}

fn forget(mut sources: Sources, is_dry_run: bool, copier: &mut Copier) -> Findings {
    sources.dead.append(&mut sources.distant);
    if !is_dry_run {
        sources.dead.iter().for_each(|run| run.settle(copier));
    }
    let runs: Vec<String> = sources.dead.iter().map(|run| run.id().to_owned()).collect();
    let deed = if is_dry_run { "would forget" } else { "forgot" };
    let mut notes = vec![format!("{deed} {} on this state", count(runs.len(), "dead run"))];
    notes.extend(sources.notes);
    Findings { runs, notes, ..Findings::default() }
}
