//! The text of the user unit that setup writes.

const TEMPLATE: &str = include_str!("../../systemd/ccbridge.service");
const PACKAGED_START: &str = "ExecStart=/usr/bin/ccbridged\n";
const MARK: &str =
    "# Written by `ccbridge setup`. For changes of your own: systemctl --user edit ccbridge\n";

pub fn is_ours(unit: &str) -> bool {
    unit.starts_with(MARK)
}

pub fn text(daemon: &str, environment: &[(&str, String)]) -> String {
    let mut start = if daemon.contains(|c: char| "'\"\\$".contains(c) || c.is_control()) {
        // systemd refuses these in a program's name, but not in an argument.
        format!("ExecStart=/bin/sh -c 'exec \"$$0\"' {}\n", quote(daemon).replace('$', "$$"))
    } else {
        format!("ExecStart={}\n", quote(daemon))
    };
    for (name, value) in environment {
        start += &format!("Environment={}\n", quote(&format!("{name}={value}")));
    }
    // Without this condition, removing the programs would leave a unit that fails at each login.
    let condition = format!("[Unit]\nConditionFileIsExecutable={}\n", daemon.replace('%', "%%"));
    let unit = TEMPLATE.replace(PACKAGED_START, &start);
    let plain = !daemon.contains(char::is_control);
    format!("{MARK}{}", if plain { unit.replacen("[Unit]\n", &condition, 1) } else { unit })
}

fn quote(word: &str) -> String {
    let escaped =
        word.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n").replace('%', "%%");
    format!("\"{escaped}\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_stay_paths() {
        let unit = text("/a b/100%/ccbridged", &[("CLAUDE_CONFIG_DIR", "/c \"d\"".into())]);
        let expected =
            "ExecStart=\"/a b/100%%/ccbridged\"\nEnvironment=\"CLAUDE_CONFIG_DIR=/c \\\"d\\\"\"\n";
        assert!(is_ours(&unit) && unit.contains(expected), "{unit}");
    }
}
