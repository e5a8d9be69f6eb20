//! Ordinary deploy scripts: a loop over two stacks, with some kind of trap and some way to call the engine.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trap {
    None,
    Exits,
    /// `set -e`, and one cleanup for EXIT, INT and TERM, which returns.
    Returns,
    /// It is set in a library, and returns.
    Sourced,
    /// It exits.
    Evaluated,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    Alone,
    Tee,
    Cat,
    Sed,
    ReadLoop,
    Captured,
    Background,
}

impl Trap {
    pub const ALL: [Self; 5] = [Self::None, Self::Exits, Self::Returns, Self::Sourced, Self::Evaluated];
}

impl Call {
    pub const ALL: [Self; 7] =
        [Self::Alone, Self::Tee, Self::Cat, Self::Sed, Self::ReadLoop, Self::Captured, Self::Background];

    pub fn has_reader(self) -> bool {
        !matches!(self, Self::Alone | Self::Background)
    }
}

/// Runs `command` in the lab's `work` and then in its `later`, and shows the output. The trap calls a function `finish`,
/// which is the caller's to define, and `armed` runs once the trap is set.
pub fn loop_over_stacks(trap: Trap, armed: &str, call: Call, command: &str) -> String {
    let trap = match trap {
        Trap::None => String::new(),
        Trap::Exits => format!("trap 'finish; exit 1' INT TERM; {armed}"),
        Trap::Returns => format!("set -e; trap finish EXIT INT TERM; {armed}"),
        Trap::Sourced => format!("echo 'trap finish INT TERM' >\"$LAB/library$$\"; . \"$LAB/library$$\"; {armed}"),
        Trap::Evaluated => format!("verb=trap; eval \"$verb 'finish; exit 1' INT TERM\"; {armed}"),
    };
    let call = match call {
        Call::Alone => command.to_owned(),
        Call::Tee => format!("{command} | tee -a \"$LAB/stacks.log\""),
        Call::Cat => format!("{command} | cat"),
        Call::Sed => format!("{command} | sed -u \"s/^/[$stack] /\""),
        Call::ReadLoop => format!("{command} | while IFS= read -r line; do printf '%s\\n' \"$line\"; done"),
        Call::Captured => format!("output=$({command}); printf '%s\\n' \"$output\""),
        Call::Background => format!("{command} & wait $!"),
    };
    format!("{trap}\nfor stack in work later; do\n  cd \"$LAB/$stack\"\n  {call}\ndone")
}
