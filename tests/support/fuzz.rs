//! A seeded mutation fuzzer. `tests/run fuzz` gives each target many more cases than a test run does.
#![allow(clippy::unwrap_used)]

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use fastrand::Rng;
use serde_json::{Value, json};

const WORDS: [&str; 48] = [
    "\"",
    "'",
    "\\",
    "\\u",
    "\\ud83d",
    "\\ude00",
    "{",
    "}",
    "[",
    "]",
    ":",
    ",",
    "=",
    ".",
    "/",
    "~",
    "#",
    "*",
    "|",
    "(",
    ")",
    "-",
    "0",
    "9",
    " ",
    "     ",
    "\n",
    "\r\n",
    "\n\n\n\n",
    "\t",
    "\0",
    "\x1b",
    "\u{9b}",
    "\u{feff}",
    "\u{202e}",
    "\u{301}\u{301}",
    "\u{fe0f}",
    "é",
    "İ",
    "日",
    "😀",
    "⟨…⟩",
    "null",
    "4294967295",
    "9223372036854775807",
    "-9223372036854775808",
    "1e308",
    "99999999999999999999",
];

/// Gives `check` the seeds, and then damaged copies of them. A panic names its input.
pub fn bytes(seeds: &[&str], check: impl FnMut(&[u8])) {
    share(1, seeds, check);
}

#[allow(dead_code, reason = "only the unit tests use it")]
pub fn text(seeds: &[&str], mut check: impl FnMut(&str)) {
    bytes(seeds, |input| check(&String::from_utf8_lossy(input)));
}

/// For a slow target, which gets one case in `every`.
pub fn share(every: usize, seeds: &[&str], mut check: impl FnMut(&[u8])) {
    let cases = std::env::var("CCBRIDGE_FUZZ_CASES").map_or(3000, |cases| cases.parse().unwrap());
    let mut rng = Rng::with_seed(8);
    let whole = seeds.iter().map(|seed| seed.as_bytes().to_vec());
    for input in whole.chain((0..cases / every).map(|_| damage(&mut rng, seeds))) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| check(&input))) {
            eprintln!("the input was: {}", input.escape_ascii());
            resume_unwind(panic);
        }
    }
}

/// One of the seeds, changed. JSON mostly stays JSON, or it would never get past serde.
pub fn damage(rng: &mut Rng, seeds: &[&str]) -> Vec<u8> {
    let seed = rng.choice(seeds).unwrap();
    match serde_json::from_str::<Value>(seed) {
        Ok(mut value) if rng.u8(..4) > 0 => {
            (0..rng.u8(1..4)).for_each(|_| reshape(rng, &mut value, seeds));
            value.to_string().into_bytes()
        }
        _ => scramble(rng, seed, seeds),
    }
}

fn scramble(rng: &mut Rng, text: &str, seeds: &[&str]) -> Vec<u8> {
    let span = |rng: &mut Rng, length: usize| {
        let start = rng.usize(..=length);
        start..length.min(start + rng.choice([0, 0, 1, 2, 8, 64]).unwrap())
    };
    let mut bytes = text.as_bytes().to_vec();
    for _ in 0..rng.u8(1..5) {
        let other = rng.choice(seeds).unwrap().as_bytes();
        let new = match rng.u8(..8) {
            0 => Vec::new(),
            1 => vec![rng.u8(..)],
            2 => other[span(rng, other.len())].to_vec(),
            3 => rng.choice(WORDS).unwrap().repeat(rng.usize(..300)).into_bytes(),
            _ => rng.choice(WORDS).unwrap().into(),
        };
        bytes.splice(span(rng, bytes.len()), new);
    }
    bytes
}

fn reshape(rng: &mut Rng, value: &mut Value, seeds: &[&str]) {
    match (value, rng.u8(..10)) {
        (Value::Object(fields), step @ 1..) if !fields.is_empty() => {
            let key = rng.choice(fields.keys()).unwrap().clone();
            match step {
                1 => _ = fields.remove(&key),
                2 => {
                    let other = String::from_utf8_lossy(&scramble(rng, &key, seeds)).into();
                    fields.insert(other, fields[&key].clone());
                }
                _ => reshape(rng, &mut fields[&key], seeds),
            }
        }
        (Value::Array(items), step @ 1..) if !items.is_empty() => {
            let at = rng.usize(..items.len());
            match step {
                1 => _ = items.remove(at),
                2 => items.extend(vec![items[at].clone(); rng.usize(1..12)]),
                _ => reshape(rng, &mut items[at], seeds),
            }
        }
        (Value::String(text), 2..) => {
            *text = String::from_utf8_lossy(&scramble(rng, text, seeds)).into();
        }
        (number @ Value::Number(_), 2..) => {
            let edges = json!([0, -1, 0.5, 1e308, u32::MAX, i64::MAX, i64::MIN, u64::MAX]);
            *number = edges[rng.usize(..8)].clone();
        }
        (other, _) => {
            *other = json!([null, true, 0, "", [], {}, [[]], [{}]])[rng.usize(..8)].clone()
        }
    }
}
