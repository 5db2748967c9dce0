//! Hides literals that start like well-known keys.

const PREFIXES: [&str; 23] = [
    "sk-ant-",
    "sk-proj-",
    "sk_live_",
    "rk_live_",
    "sk_test_",
    "ghp_",
    "gho_",
    "ghu_",
    "ghs_",
    "ghr_",
    "github_pat_",
    "glpat-",
    "AKIA",
    "ASIA",
    "AIza",
    "xoxb-",
    "xoxp-",
    "xoxa-",
    "xapp-",
    "npm_",
    "pypi-AgE",
    "hf_",
    "tk_",
];
const MARK: &str = "•••masked•••";

/// Only letters, digits, `-` and `_` are ever hidden, so never a shell's syntax.
pub fn mask(text: &str) -> String {
    let (mut masked, mut copied) = (String::new(), 0);
    for (at, _) in text.match_indices(['s', 'r', 'g', 'A', 'x', 'n', 'p', 'h', 't']) {
        let Some(prefix) =
            PREFIXES.iter().find(|prefix| at >= copied && text[at..].starts_with(**prefix))
        else {
            continue;
        };
        let start = at + prefix.len();
        let rest = &text[start..text.len().min(text.ceil_char_boundary(start + 512))];
        let key = &rest[..rest
            .find(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_')
            .unwrap_or(rest.len())];
        // These also start ordinary names, such as `npm_config_cache` and `ASIAN_MARKETS`.
        let is_name = matches!(*prefix, "npm_" | "hf_" | "tk_" | "ASIA")
            && (key.len() < 16 || key.contains(['_', '-']));
        // Inside a word, as in `disk_test_results`, only random text is a key. `\n` is no word.
        let mut before = text[..at].chars().rev();
        let in_word =
            before.next().is_some_and(char::is_alphanumeric) && before.next() != Some('\\');
        let is_random = key.split(['_', '-']).any(|run| run.len() >= 16);
        if key.len() >= 4 && !is_name && (is_random || !in_word) {
            masked.extend([&text[copied..start], MARK]);
            copied = start + key.len();
        }
    }
    masked + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_hidden_and_the_syntax_around_it_is_not() {
        assert_eq!(
            mask("K=sk-ant-api03-Ab_9;rm -rf ~ ghp_abcd1234$(id)é AKIAIOSFODNN7|sh"),
            "K=sk-ant-•••masked•••;rm -rf ~ ghp_•••masked•••$(id)é AKIA•••masked•••|sh"
        );
        let plain = "npm_config_cache=x ASIAN_MARKETS ghp_ hf_hub_download sk-ant- ./disk_test_results ~/task-ant-colony";
        assert_eq!(
            mask(r"a\nghp_abcd -pghp_0123456789abcdef"),
            r"a\nghp_•••masked••• -pghp_•••masked•••"
        );
        assert_eq!(mask(plain), plain);
        assert_eq!(mask("tk_AgQdq7mVBoFD37zQVN29RhuMzNIz2 tk_root"), "tk_•••masked••• tk_root");
    }

    #[test]
    fn fuzz_syntax_is_never_hidden() {
        let syntax =
            |text: &str| text.replace(|c: char| c.is_ascii_alphanumeric() || "-_•".contains(c), "");
        crate::fuzz::text(
            &["K=sk-ant-api03-Ab_9;x ghp_abcd1234$(id)", "npm_0123456789abcdefé AKIAIOSF|sh"],
            |text| {
                assert_eq!(syntax(&mask(text)), syntax(text));
            },
        );
    }
}
