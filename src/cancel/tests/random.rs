//! Seeded jobs of every kind, hit by every kind of cancel while their processes come and go.

use fastrand::Rng;

use super::*;

const SEEDS: u64 = 2_000;
const INT: Cause = Cause::Signal(SIGINT);
const CLASSES: [Class; 5] = [Class::Writes, Class::Writes, Class::Reads, Class::Test, Class::Deaf];

fn draw_times(rng: &mut Rng) -> Times {
    let mut seconds =
        |choices: &[u64]| rng.choice(choices).copied().filter(|&length| length > 0).map(Duration::from_secs);
    let grace = seconds(&[0, 1, 3, 180]);
    let budget = seconds(&[0, 0, 4, 10]);
    let kill_after = seconds(&[0, 1]);
    let overtime = seconds(&[0, 0, 0, 20]);
    let grace_is_set = rng.bool();
    let needs_evidence = budget.is_some() && rng.bool();
    Times { grace, grace_is_set, kill_after, budget, budget_after_parent: budget, needs_evidence, overtime }
}

fn draw_cancel(rng: &mut Rng) -> Cancel {
    let signal = rng.choice([TERM, INT, Cause::Signal(SIGHUP)]).unwrap();
    let others =
        [Cause::Deadline, Cause::JobDeadline, Cause::Stop, Cause::FrontDied, Cause::ParentDied, Cause::ReaderGone];
    match rng.u8(..8) {
        0 => Cause::Keyboard.into(),
        1 => Cancel { cause: Cause::Keyboard, reach: Reach::Group },
        2 => Cancel { cause: signal, reach: Reach::Group },
        3 => Cancel { cause: signal, reach: Reach::Everyone },
        4 | 5 => signal.into(),
        _ => rng.choice(others).unwrap().into(),
    }
}

/// A shell or a program, which may stand above a run.
fn draw_bystander(rng: &mut Rng, pid: i32, parent: i32, label: Label) -> Member {
    let mut drawn = member(pid, parent, label);
    (drawn.is_shell, drawn.has_unread_input) = (rng.bool(), rng.u8(..8) == 0);
    drawn.reads_output = rng.u8(..4) == 0;
    drawn.process.catches = Signals(if rng.bool() { u64::MAX } else { 0 });
    drawn.process.ignores = Signals(if rng.u8(..5) == 0 { 1 << (SIGINT as i32 - 1) } else { 0 });
    drawn.process.is_asleep = rng.u8(..8) > 0;
    if pid != CHILD && rng.u8(..5) == 0 {
        drawn.process.group = drawn.pid();
    }
    drawn
}

/// Starts a process below the child. An engine's provider has its pid plus 100.
fn start_something(rng: &mut Rng, table: &mut Table, pid: i32) {
    let class = rng.choice(CLASSES).unwrap();
    let callers: Vec<i32> =
        table.members.iter().filter(|member| member.is_caller()).map(|member| member.pid().as_raw()).collect();
    let parent = rng.choice(callers).unwrap_or(CHILD);
    match rng.u8(..6) {
        0 => table.start(draw_bystander(rng, pid, parent, Label::Caller)),
        1 => table.start(draw_bystander(rng, pid, parent, Label::Other)),
        2 if rng.bool() => table.start(member(pid, parent, Label::Inner(command(pid, class)))),
        2 if table.is_script => table.add_guest(pid, parent, command(pid, class).change, GuestStage::Working),
        3 => table.start(engine(pid, class)),
        _ => table.start(engine(pid, class)).start(provider(pid + 100, pid)),
    };
}

fn draw_job(rng: &mut Rng) -> (Kind, Table) {
    let class = rng.choice(CLASSES).unwrap();
    let kind = rng.choice([Kind::Direct(class), Kind::Shim(class), Kind::Script, Kind::Script]).unwrap();
    let mut table = Table::with_times(kind, Vec::new(), draw_times(rng));
    if let Kind::Direct(_) = kind {
        table.start(engine(CHILD, class)).start(provider(110 + rng.i32(0..2), CHILD));
    } else {
        let label = if rng.u8(..4) == 0 { Label::Other } else { Label::Caller };
        table.start(draw_bystander(rng, CHILD, 2, label));
        (11..rng.i32(11..15)).for_each(|pid| start_something(rng, &mut table, pid));
    }
    (kind, table)
}

#[test]
fn under_any_order_of_events_an_engine_gets_one_interrupt_and_nothing_stays_held() {
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let (kind, mut table) = draw_job(rng);
        let is_direct = matches!(kind, Kind::Direct(_));
        let engines_in = |table: &Table| -> Vec<i32> {
            table
                .members
                .iter()
                .filter(|member| matches!(member.label, Label::Engine { .. }))
                .map(|member| member.pid().as_raw())
                .collect()
        };
        // How often an engine has had a SIGINT from tfleash, apart from the ladder's second one.
        let interrupts = |table: &Table, pid: i32| {
            let target = if is_direct { "SIGINT group".to_owned() } else { format!("SIGINT {pid}") };
            table.done.iter().filter(|line| line.ends_with(&target)).count()
                - usize::from(table.interrupted_twice.contains(&pid))
        };

        let first = draw_cancel(rng);
        table.cancel(first).until(100);
        let has_had_it = first.reach != Reach::Nobody && first.cause.signal() != SIGHUP;
        for pid in engines_in(&table) {
            assert_eq!(interrupts(&table, pid), usize::from(!has_had_it), "seed {seed}: {:?}", table.done);
        }

        let mut now = 100;
        let mut engines = engines_in(&table);
        for pid in 15..28 {
            let longest = rng.choice([20, 300, 1_500, 6_000]).unwrap();
            now += rng.u64(..longest);
            if table.until(now).job.is_over() {
                break;
            }
            match rng.u8(..8) {
                0..3 => _ = table.cancel(draw_cancel(rng)),
                3 | 4 if !is_direct => start_something(rng, &mut table, pid),
                5 => _ = table.note(rng.choice([Input::Finished, Input::Working, Input::Teardown(true)]).unwrap()),
                _ => {
                    let alive: Vec<i32> = table.members.iter().map(|member| member.pid().as_raw()).collect();
                    rng.choice(alive).into_iter().for_each(|pid| _ = table.end(pid));
                }
            }
            engines.extend(engines_in(&table));
        }
        for pid in engines {
            assert!(interrupts(&table, pid) <= 1, "seed {seed}, engine {pid}: {:?}", table.done);
        }

        table.until(now + 100);
        while let Some(last) = table.members.last().filter(|_| !table.job.is_over()) {
            table.end(last.pid().as_raw());
        }
        assert!(table.until(now + 5_000).job.is_over(), "seed {seed}: {:?}", table.done);
        let count = |what: String| table.done.iter().filter(|line| line.ends_with(&what)).count();
        // A direct job is over with its engine, and the keeper then lets go of whatever is held.
        for pid in (CHILD..28).filter(|_| !is_direct) {
            assert_eq!(count(format!("hold {pid}")), count(format!("release {pid}")), "seed {seed}: {:?}", table.done);
        }
    }
}

#[test]
fn every_part_of_a_cancelled_script_gets_its_signal_once_and_only_after_the_runs() {
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let mut table = Table::new(Kind::Script, vec![draw_bystander(rng, CHILD, 2, Label::Caller)]);
        (11..rng.i32(11..18)).for_each(|pid| start_something(rng, &mut table, pid));
        let cancel = Some(draw_cancel(rng)).filter(|cancel| !cancel.cause.is_deadline()).unwrap_or(TERM.into());
        let census = Census { members: table.members.clone(), guests: Vec::new() };
        let mut runs: Vec<i32> = census.runs().map(|run| run.pid().as_raw()).collect();
        let around_runs = census.runs().flat_map(|run| census.ancestors(run).chain([run]));
        let groups: Vec<i32> = around_runs.map(|member| member.process.group.as_raw()).chain([CHILD]).collect();
        let signals_to = |table: &Table, part: &Member| {
            let to_group = (part.process.group.as_raw() == CHILD).then(|| "group".to_owned());
            let targets: Vec<String> = to_group.into_iter().chain([part.pid().to_string()]).collect();
            let words = table.done.iter().map(|line| line.split(' ').collect::<Vec<_>>());
            let hits = words.filter(|words| words[1].starts_with("SIG") && targets.iter().any(|it| it == words[2]));
            hits.map(|words| words[1].to_owned()).collect::<Vec<_>>()
        };
        let parts = || census.members.iter().filter(|member| member.is_outside_runs());

        let mut now = 0;
        table.cancel(cancel);
        rng.shuffle(&mut runs);
        for run in runs {
            now += rng.u64(..3_000);
            table.until(now);
            assert!(parts().all(|part| signals_to(&table, part).is_empty()), "seed {seed}: {:?}", table.done);
            match table.guests.iter().any(|guest| guest.pid.as_raw() == run) {
                true => table.set_stage(run, GuestStage::Ended),
                false => _ = table.end(run),
            }
        }
        table.until(now + 10_000);

        assert!(table.guests.is_empty(), "seed {seed}: {:?}", table.done);
        for part in parts() {
            let group = part.process.group.as_raw();
            let has_had_it = cancel.reach == Reach::Everyone || (cancel.reach == Reach::Group && group == CHILD);
            let due = (groups.contains(&group) && !has_had_it).then(|| cancel.cause.signal().to_string());
            assert_eq!(signals_to(&table, part), Vec::from_iter(due), "seed {seed}, {}: {:?}", part.pid(), table.done);
        }
    }
}
