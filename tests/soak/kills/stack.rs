//! A live stack of config maps and a change to it, as two configurations.

use fastrand::Rng;

/// What the killed apply sets out to do to one resource.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Keep,
    Add,
    Remove,
    /// To another address, with no `moved` block.
    Rename,
    ReplaceWithNewName,
    /// By `-replace`, so the configuration stays as it is.
    ReplaceOnRequest,
    ReplaceTainted,
    /// By `replace_triggered_by`, with a `terraform_data` that the change replaces.
    ReplaceByTrigger,
    CreateBeforeDestroy,
    /// A `count` over a list that loses its first item, so each index takes the name of the next.
    ShiftListDown,
    /// The same with a new first item.
    ShiftListUp,
}

const CHANGES: [Change; 10] = [
    Change::Add,
    Change::Remove,
    Change::Rename,
    Change::ReplaceWithNewName,
    Change::ReplaceOnRequest,
    Change::ReplaceTainted,
    Change::ReplaceByTrigger,
    Change::CreateBeforeDestroy,
    Change::ShiftListDown,
    Change::ShiftListUp,
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Naming {
    /// A second create fails with "already exists".
    Fixed,
    /// A second create makes a duplicate, and only the ID tells the two apart.
    Generated,
}

/// What the change does to the `random_password` that the last resource holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Secret {
    Add,
    /// By a change of its `keepers`.
    Rotate,
    ReplaceOnRequest,
}

pub const PASSWORD: &str = "random_password.secret";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    Live,
    Changed,
}

#[derive(Debug)]
struct Resource {
    position: usize,
    change: Change,
    naming: Naming,
    /// On the resource before it.
    has_dependency: bool,
    /// It holds that one's uid, and so waits for its value.
    takes_its_uid: bool,
}

#[derive(Debug)]
pub struct Stack {
    resources: Vec<Resource>,
    pub secret: Option<Secret>,
}

impl Stack {
    /// One resource that stays, and two to four that change.
    pub fn draw(rng: &mut Rng) -> Self {
        let resources = (0..rng.usize(3..=5)).map(|position| {
            let change = if position == 0 { Change::Keep } else { rng.choice(CHANGES).unwrap() };
            let naming = if rng.bool() { Naming::Fixed } else { Naming::Generated };
            // `create_before_destroy` spreads to dependencies, where a fixed name could never be replaced.
            let has_dependency = rng.bool() && change != Change::CreateBeforeDestroy;
            Resource { position, change, naming, has_dependency, takes_its_uid: rng.bool() }
        });
        let resources = resources.collect();
        let secret = rng.choice([Secret::Add, Secret::Rotate, Secret::ReplaceOnRequest]).filter(|_| rng.u8(..3) == 0);
        Self { resources, secret }
    }

    pub fn config(&self, version: Version) -> String {
        let mut config = String::new();
        let secret = self.secret.filter(|secret| *secret != Secret::Add || version == Version::Changed);
        if let Some(secret) = secret {
            let keeper = if secret == Secret::Rotate { version } else { Version::Live };
            config += &format!(
                "resource \"random_password\" \"secret\" {{\n  length = 20\n  special = false\n  keepers = {{ v = \"{keeper:?}\" }}\n}}\n"
            );
        }
        let mut previous = None;
        for resource in self.resources.iter().filter(|resource| !resource.names(version).is_empty()) {
            let holds_secret = secret.is_some() && resource.position + 1 == self.resources.len();
            config += &resource.block(version, previous.filter(|_| resource.has_dependency), holds_secret);
            previous = Some(resource);
        }
        config
    }

    /// Every instance of the changed configuration.
    pub fn wanted_addresses(&self) -> Vec<String> {
        self.resources.iter().flat_map(|resource| resource.addresses(Version::Changed)).collect()
    }

    pub fn addresses_with(&self, change: Change) -> Vec<String> {
        let resources = self.resources.iter().filter(|resource| resource.change == change);
        resources.flat_map(|resource| resource.addresses(Version::Live)).collect()
    }

    /// The addresses that the change gives `-replace`.
    pub fn requested(&self) -> Vec<String> {
        let password = (self.secret == Some(Secret::ReplaceOnRequest)).then(|| PASSWORD.to_owned());
        self.addresses_with(Change::ReplaceOnRequest).into_iter().chain(password).collect()
    }

    /// How many creates and deletes the change takes.
    pub fn operations(&self) -> usize {
        let changed = self.resources.iter().filter(|resource| resource.change != Change::Keep);
        let of_maps: usize = changed.map(|it| it.names(Version::Live).len() + it.names(Version::Changed).len()).sum();
        let of_secret = self.secret.map_or(0, |secret| if secret == Secret::Add { 1 } else { 2 });
        of_maps + of_secret + 2 * self.addresses_with(Change::ReplaceByTrigger).len()
    }

    /// Whether a name passes from one address to another. The engine does not order that create after that delete,
    /// so even an undisturbed apply can fail with "already exists" and need a second one.
    pub fn hands_over_a_name(&self) -> bool {
        self.resources.iter().any(|resource| {
            resource.naming == Naming::Fixed && (resource.change == Change::Rename || resource.is_list())
        })
    }
}

impl Resource {
    fn is_list(&self) -> bool {
        matches!(self.change, Change::ShiftListDown | Change::ShiftListUp)
    }

    /// The last part of each instance's name. There are none if this version lacks the resource.
    fn names(&self, version: Version) -> &'static [&'static str] {
        match (self.change, version) {
            (Change::Add, Version::Live) | (Change::Remove, Version::Changed) => &[],
            (Change::ReplaceWithNewName | Change::CreateBeforeDestroy, Version::Changed) => &["b"],
            (Change::ShiftListDown, Version::Live) | (Change::ShiftListUp, Version::Changed) => &["a", "b", "c"],
            (Change::ShiftListDown, Version::Changed) | (Change::ShiftListUp, Version::Live) => &["b", "c"],
            _ => &["a"],
        }
    }

    /// No label begins with another, so a message that has one in it names that resource alone.
    fn label(&self, version: Version) -> String {
        let is_renamed = self.change == Change::Rename && version == Version::Changed;
        format!("{}{}", if is_renamed { "renamed" } else { "map" }, self.position)
    }

    fn addresses(&self, version: Version) -> Vec<String> {
        let address = format!("kubernetes_config_map.{}", self.label(version));
        let instance = |index| if self.is_list() { format!("{address}[{index}]") } else { address.clone() };
        (0..self.names(version).len()).map(instance).collect()
    }

    /// Each object holds the address that made it, so the cluster can say whose a leaked one was.
    fn block(&self, version: Version, dependency: Option<&Self>, holds_secret: bool) -> String {
        let label = self.label(version);
        let names = self.names(version);
        let mut lines = Vec::new();
        let mut name = names[0].to_owned();
        let mut address = format!("kubernetes_config_map.{label}");
        if self.is_list() {
            lines.push(format!("count = {}", names.len()));
            name = format!("${{{names:?}[count.index]}}");
            address += "[${count.index}]";
        }
        let name = format!("${{var.name}}-${{var.stage}}-{}{name}", self.position);
        let naming = match self.naming {
            Naming::Fixed => format!("name = \"{name}\""),
            Naming::Generated => format!("generate_name = \"{name}-\""),
        };
        lines.push(format!("metadata {{\n    {naming}\n    labels = {{ seed = var.name }}\n  }}"));
        let mut data = vec![format!("address = \"{address}\"")];
        data.extend(holds_secret.then(|| format!("secret = {PASSWORD}.result")));
        if let Some(dependency) = dependency {
            lines.push(format!("depends_on = [kubernetes_config_map.{}]", dependency.label(version)));
            data.extend(
                self.takes_its_uid.then(|| format!("parent = {}.metadata[0].uid", dependency.addresses(version)[0])),
            );
        }
        lines.push(format!("data = {{ {} }}", data.join(", ")));
        let mut trigger = String::new();
        if self.change == Change::ReplaceByTrigger {
            trigger = format!(
                "resource \"terraform_data\" \"trigger{}\" {{ triggers_replace = \"{version:?}\" }}\n",
                self.position
            );
            lines.push(format!("lifecycle {{ replace_triggered_by = [terraform_data.trigger{}] }}", self.position));
        }
        if self.change == Change::CreateBeforeDestroy {
            lines.push("lifecycle { create_before_destroy = true }".to_owned());
        }
        format!("{trigger}resource \"kubernetes_config_map\" \"{label}\" {{\n  {}\n}}\n", lines.join("\n  "))
    }
}
