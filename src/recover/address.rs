//! What can be told from a resource's address alone.

/// Its names without their keys: `module`, `a`, `aws_vpc` and `main` for `module.a["x.y"].aws_vpc.main[0]`.
pub fn names(address: &str) -> Vec<String> {
    let mut outside_quotes = String::new();
    let mut chars = address.chars();
    let mut is_quoted = false;
    while let Some(c) = chars.next() {
        match c {
            '\\' => _ = chars.next(),
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            _ => outside_quotes.push(c),
        }
    }
    outside_quotes.split('.').map(|name| name.split('[').next().unwrap_or_default().to_owned()).collect()
}

pub fn resource_type(address: &str) -> String {
    names(address).into_iter().nth_back(1).unwrap_or_default()
}

/// The resource or the module call of the root module that it belongs to.
pub fn root(address: &str) -> Vec<String> {
    names(address).into_iter().take(2).collect()
}

/// As a state names what an object depends on: `module.a.aws_vpc.main`.
pub fn without_keys(address: &str) -> String {
    names(address).join(".")
}

/// What an object is to recovery. All but a real one live in the state alone: they cannot leak, and their IDs can be
/// secrets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Nature {
    Real,
    /// Its logged ID is the value itself, as a `random_id`'s is, so it is restored.
    Value,
    /// It was never printed, so it is made anew.
    Secret,
    /// A step such as a `terraform_data`. To do it again is what the bare engine does.
    Step,
}

impl Nature {
    pub fn of(address: &str) -> Self {
        let kind = resource_type(address);
        match kind.split_once('_').unwrap_or_default() {
            ("random", "password" | "bytes") | ("tls", _) => Self::Secret,
            ("terraform" | "null" | "local", _) | ("time", "sleep") => Self::Step,
            ("random" | "time", _) => Self::Value,
            _ => Self::Real,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_cannot_pass_for_a_type() {
        let address = r#"module.time_a["x\".random_id.b"].aws_vpc.random_c["tls_d.e"]"#;
        assert_eq!((resource_type(address), root(address)), ("aws_vpc".into(), vec!["module".into(), "time_a".into()]));
        assert_eq!([address, "module.a[0].random_id.b[1]"].map(Nature::of), [Nature::Real, Nature::Value]);
    }
}
