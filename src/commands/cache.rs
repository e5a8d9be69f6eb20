//! `tfleash self cache list` and `prune`

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use serde::Serialize;

use super::meter::Meter;
use super::{print, print_json};
use crate::cache::hash::Contents;
use crate::cache::holders::FileUser;
use crate::cache::locate::CliConfig;
use crate::cache::package::Package;
use crate::cache::scratch::Scratch;
use crate::cache::store::Store;
use crate::config::Settings;
use crate::engine::Engine;
use crate::message::say;
use crate::provider::is_provider_file;
use crate::sys::os;

#[derive(clap::Args)]
pub struct CacheArgs {
    #[command(subcommand)]
    action: CacheCommand,
    /// The cache, if not the one that the engine is set to use
    #[arg(long, global = true)]
    dir: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum CacheCommand {
    /// Show each package with its size, its last use and the processes that run it
    List,
    /// Remove packages, but none that a visible process is running or an init is using
    Prune(Prune),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("limit").required(true).multiple(true))]
struct Prune {
    /// Remove what has not been used for this long, such as 30d or 12h
    #[arg(long, group = "limit", value_name = "AGE", value_parser = age)]
    older_than: Option<Duration>,
    /// Remove the least recently used until the rest fits, such as 5GB or 500MiB
    #[arg(long, group = "limit", value_name = "SIZE", value_parser = size)]
    max_size: Option<u64>,
    /// Only say what would be removed
    #[arg(long)]
    dry_run: bool,
}

// A number without a unit is refused by both, as a wrong guess would empty the cache.

fn age(text: &str) -> Result<Duration> {
    ensure!(!text.trim().ends_with('M'), "write `min` or `months`");
    humantime::parse_duration(&text.trim().to_lowercase()).ok().context("use a number and a unit, such as 30d or 12h")
}

fn size(text: &str) -> Result<u64> {
    let has_unit = text.trim() == "0" || text.contains(char::is_alphabetic);
    let parsed = text.trim().parse::<ByteSize>().ok().filter(|_| has_unit);
    Ok(parsed.context("use a number and a unit, such as 5GB or 500MiB")?.as_u64())
}

struct CachedPackage {
    package: Package,
    /// Of its own files: a link into a mirror takes no room.
    size: u64,
    last_use: SystemTime,
    /// With links resolved.
    real_path: PathBuf,
}

impl CachedPackage {
    fn read(store: &Store, package: Package) -> Self {
        let path = store.entry(&package);
        let contents = Contents::of(&path).ok();
        let installed = path.symlink_metadata().and_then(|entry| entry.modified()).ok();
        // The access time also shows plans, and bare engines, where the filesystem keeps one.
        let run = contents.as_ref().and_then(|contents| contents.binary()?.1.accessed().ok());
        let last_use = [store.last_noted_use(&package), installed, run]
            .into_iter()
            .flatten()
            .fold(SystemTime::UNIX_EPOCH, Ord::max);
        let size = contents.filter(|_| !path.is_symlink()).map_or(0, |contents| contents.size());
        Self {
            package,
            size,
            last_use: last_use.min(SystemTime::now()),
            real_path: path.canonicalize().unwrap_or(path),
        }
    }

    fn shown<'a>(&self, detail: Detail<'a>) -> ShownPackage<'a> {
        let last_use = humantime::format_rfc3339_seconds(self.last_use).to_string();
        ShownPackage { package: self.package.to_string(), size: self.size, last_use, detail }
    }
}

/// An entry, for `--json`.
#[derive(Serialize)]
struct ShownPackage<'a> {
    package: String,
    size: u64,
    last_use: String,
    #[serde(flatten)]
    detail: Detail<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Detail<'a> {
    Holders(&'a [i32]),
    /// Why it was kept.
    Reason(Option<&'a str>),
}

#[derive(Serialize)]
struct Listing<'a> {
    cache: Cow<'a, str>,
    size: u64,
    packages: Vec<ShownPackage<'a>>,
}

#[derive(Serialize)]
struct Pruned<'a> {
    dry_run: bool,
    removed: Vec<ShownPackage<'a>>,
    kept: Vec<ShownPackage<'a>>,
    size: u64,
}

struct Running {
    /// The pids that run a file, by each folder above that file.
    by_folder: HashMap<PathBuf, Vec<i32>>,
    seen_at: Instant,
}

impl Running {
    fn now(store: &Store, entries: &[CachedPackage]) -> Self {
        let elsewhere = entries.iter().map(|entry| &*entry.real_path).filter(|path| !path.starts_with(&store.root));
        let roots: Vec<&Path> = elsewhere.chain([&*store.root]).collect();
        let mut folders: HashMap<PathBuf, Vec<i32>> = HashMap::new();
        for FileUser { process, file } in FileUser::under(&roots) {
            file.ancestors().for_each(|dir| folders.entry(dir.to_owned()).or_default().push(process.pid.as_raw()));
        }
        Self { by_folder: folders, seen_at: Instant::now() }
    }

    fn holders(&self, entry: &CachedPackage) -> &[i32] {
        self.by_folder.get(&entry.real_path).map_or(&[], Vec::as_slice)
    }
}

pub fn run(invoked: &Path, args: &CacheArgs) -> Result<bool> {
    let dir = args.dir.clone().map_or_else(|| configured(invoked), Ok)?;
    let store = Store::open(&dir).with_context(|| format!("cannot open the plugin cache {}", dir.display()))?;
    store.root.read_dir().with_context(|| format!("cannot read the plugin cache {}", dir.display()))?;
    let mut packages = Package::list(&store.root, "");
    packages.retain(|package| is_a_providers(&store.entry(package)));
    let mut meter = Meter::new("reading package", packages.len());
    let entries =
        packages.into_iter().inspect(|_| meter.tick()).map(|package| CachedPackage::read(&store, package)).collect();
    drop(meter);
    match &args.action {
        CacheCommand::List => Ok(list(&store, entries, args.json)),
        CacheCommand::Prune(limits) => prune(&store, entries, limits, args.json),
    }
}

/// A cache may share its folder with other things, and `--dir` may be mistyped.
fn is_a_providers(entry: &Path) -> bool {
    let files: Vec<PathBuf> = entry.read_dir().into_iter().flatten().flatten().map(|file| file.path()).collect();
    files.is_empty() || files.iter().any(|file| is_provider_file(file))
}

fn configured(invoked: &Path) -> Result<PathBuf> {
    let engine = Engine::find(invoked, &[], Settings::read().0.binary.as_deref());
    let config = CliConfig::load(engine.is_ok_and(|engine| engine.is_opentofu()));
    match (config.cache, config.unread) {
        (Some((dir, _)), _) => Ok(dir),
        (None, Some(why)) => bail!("{why}; name the cache with --dir"),
        (None, None) => bail!("no plugin cache is configured; set TF_PLUGIN_CACHE_DIR, or name one with --dir"),
    }
}

fn list(store: &Store, entries: Vec<CachedPackage>, as_json: bool) -> bool {
    let running = Running::now(store, &entries);
    let total: u64 = entries.iter().map(|entry| entry.size).sum();
    if as_json {
        let packages = entries.iter().map(|entry| entry.shown(Detail::Holders(running.holders(entry)))).collect();
        return print_json(&Listing { cache: store.root.to_string_lossy(), size: total, packages });
    }
    let width = entries.iter().map(|entry| entry.package.to_string().len()).fold(7, Ord::max);
    print(&format!("{:<width$}  {:>10}  {:<20}  IN USE BY", "PACKAGE", "SIZE", "LAST USE"));
    for entry in &entries {
        let pids: Vec<String> = running.holders(entry).iter().map(i32::to_string).collect();
        let size = ByteSize(entry.size).to_string();
        let last_use = humantime::format_rfc3339_seconds(entry.last_use);
        print(format!("{:<width$}  {size:>10}  {last_use}  {}", entry.package, pids.join(",")).trim_end());
    }
    print(&format!("{} in {}", ByteSize(total), store.root.display()))
}

fn prune(store: &Store, mut entries: Vec<CachedPackage>, limits: &Prune, as_json: bool) -> Result<bool> {
    ensure!(os::can_see_processes(), "cannot tell which packages are running: mount /proc for this PID namespace");
    entries.sort_by_key(|entry| entry.last_use);
    let mut total: u64 = entries.iter().map(|entry| entry.size).sum();
    let mut results = Vec::new();
    let mut all_is_well = true;
    let mut meter = Meter::new("pruning package", entries.len());
    let mut running = Running::now(store, &entries);
    let mut bin = None;
    for entry in &entries {
        meter.tick();
        let is_old = limits.older_than.is_some_and(|age| entry.last_use.elapsed().unwrap_or_default() >= age);
        if is_old || limits.max_size.is_some_and(|most| total > most) {
            // Reading the table is slow, and deleting a large package is too.
            if running.seen_at.elapsed() > Duration::from_millis(300) {
                running = Running::now(store, &entries);
            }
            let kept = remove(store, entry, &running, &mut bin, limits.dry_run).unwrap_or_else(|error| {
                all_is_well = false;
                Some(error.to_string())
            });
            total -= if kept.is_none() { entry.size } else { 0 };
            results.push(Due { entry, why_kept: kept });
        }
    }
    drop(meter);
    if bin.is_some() {
        store.clear_dead_stages();
    }
    Ok(print_pruned(store, &results, total, limits.dry_run, as_json) && all_is_well)
}

/// A package that was due to go.
struct Due<'a> {
    entry: &'a CachedPackage,
    why_kept: Option<String>,
}

/// `total` is the size of what is left.
fn print_pruned(store: &Store, results: &[Due], total: u64, dry_run: bool, as_json: bool) -> bool {
    let is_recent =
        |entry: &CachedPackage| entry.last_use.elapsed().unwrap_or_default() < Duration::from_secs(24 * 3600);
    let need = if dry_run { "would need" } else { "need" };
    let note = results
        .iter()
        .any(|result| result.why_kept.is_none() && is_recent(result.entry))
        .then(|| format!("some of these were used in the last day: saved plans that use them {need} a new `init`"));

    if as_json {
        note.iter().for_each(|note| say!("{note}"));
        let shown = results.iter().map(|result| result.entry.shown(Detail::Reason(result.why_kept.as_deref())));
        let (removed, kept) = shown.partition(|package| matches!(package.detail, Detail::Reason(None)));
        return print_json(&Pruned { dry_run, removed, kept, size: total });
    }
    let (removed, left) = if dry_run { ("would remove", "would be left") } else { ("removed", "left") };
    for Due { entry, why_kept } in results {
        print(&match why_kept {
            Some(why) => format!("kept {}: {why}", entry.package),
            None => format!("{removed} {} ({})", entry.package, ByteSize(entry.size)),
        });
    }
    note.iter().for_each(|note| _ = print(note));
    print(&format!("{} {left} in {}", ByteSize(total), store.root.display()))
}

/// Returns why the entry has to stay, if it does.
fn remove(
    store: &Store,
    entry: &CachedPackage,
    running: &Running,
    bin: &mut Option<Scratch>,
    dry_run: bool,
) -> std::io::Result<Option<String>> {
    if let Some(pid) = running.holders(entry).first() {
        return Ok(Some(format!("pid {pid} is running it")));
    }
    let Some(exclusion) = store.exclude_inits(std::slice::from_ref(&entry.package), dry_run) else {
        return Ok(Some("an init is using it".to_owned()));
    };
    if store.last_noted_use(&entry.package).is_some_and(|at| at > entry.last_use && at <= SystemTime::now()) {
        return Ok(Some("an init has just used it".to_owned()));
    }
    if dry_run {
        return Ok(None);
    }
    if bin.is_none() {
        // A full disk has no room even for a folder, and is just when people prune.
        let is_full =
            |error: &std::io::Error| matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
        match store.scratch() {
            Ok(scratch) => *bin = Some(scratch),
            Err(error) if is_full(&error) => {}
            Err(error) => return Err(error),
        }
    }
    let aside = bin.as_ref().map(|bin| bin.path().join(entry.package.key()));
    store.withdraw(&entry.package, aside.as_deref())?;
    // Inits need not wait for the deletion.
    drop(exclusion);
    aside.map_or(Ok(()), std::fs::remove_dir_all).map(|()| None)
}
